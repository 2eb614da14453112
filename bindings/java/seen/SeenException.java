package seen;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/**
 * A call failed. The message names the cause, and never holds a password. To lose nothing, make the
 * call again on the same {@link Filter}: the items that a failed add won are still new to the next.
 */
public final class SeenException extends RuntimeException {
    private static final long serialVersionUID = 1;

    /** The kind of failure. Later versions may add kinds at the end. */
    public enum Status {
        // In the order of seen_status.
        /** An address, an option or an item is wrong. */
        ARGUMENT,
        /** There is no filter at the address. */
        NOT_FOUND,
        /** Something else is in the way. */
        EXISTS,
        /** An option contradicts the stored parameters. */
        MISMATCH,
        /** Part of the filter is gone, or it was dropped or replaced. */
        LOST,
        /** It is not a filter, is damaged, or is of a newer format. */
        FORMAT,
        /** No answer came in time. This is the one status that waiting may cure. */
        UNAVAILABLE,
        /** A password, certificate, ACL or file permission was refused. */
        DENIED,
        /** The disk, the server's memory, the bound on growth or the queue has no room. */
        FULL,
        /** This server, proxy or layout cannot do that. */
        UNSUPPORTED,
        /** The system or the server failed in another way. */
        IO,
        /** This process has no more native memory. */
        MEMORY
    }

    /** The kind. */
    private final Status status;
    /** One for each item. */
    private ArrayList<Boolean> answers = new ArrayList<>();
    /** Indexes of items. */
    private ArrayList<Integer> unknown = new ArrayList<>();
    /** Takes the wins of an add from its filter, or is null. */
    private transient Runnable handOver;

    SeenException(Status status, String message) {
        super(message);
        this.status = status;
    }

    synchronized void describe(ArrayList<Boolean> certain, ArrayList<Integer> inDoubt,
            Runnable takeWins) {
        answers = certain;
        unknown = inDoubt;
        handOver = takeWins;
    }

    /**
     * Tells failures apart.
     *
     * @return the kind of this one
     */
    public Status status() {
        return status;
    }

    /**
     * The answers that are certain all the same. Asking for them hands over the wins of an add:
     * act on each true, as no later add repeats it.
     *
     * @return for each item of the call, its answer or null
     */
    public synchronized List<Boolean> answers() {
        if (handOver != null) {
            handOver.run();
            handOver = null;
        }
        return Collections.unmodifiableList(answers);
    }

    /**
     * The items whose write may have run. The next add of each takes that into account.
     *
     * @return their indexes
     */
    public synchronized List<Integer> unknown() {
        return Collections.unmodifiableList(unknown);
    }
}
