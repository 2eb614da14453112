package seen;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/** A call failed. The message names the cause, and never holds a password. */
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
    private final ArrayList<Boolean> answers;
    /** Indexes of items. */
    private final ArrayList<Integer> unknown;

    SeenException(Status status, String message, List<Boolean> answers, List<Integer> unknown) {
        super(message);
        this.status = status;
        this.answers = new ArrayList<>(answers);
        this.unknown = new ArrayList<>(unknown);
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
     * The answers that are certain all the same. Act on each true of an add, since no one will be
     * told it again.
     *
     * @return for each item of the call, its answer or null
     */
    public List<Boolean> answers() {
        return Collections.unmodifiableList(answers);
    }

    /**
     * The items whose write may have run. A later false for one may be this very add.
     *
     * @return their indexes
     */
    public List<Integer> unknown() {
        return Collections.unmodifiableList(unknown);
    }
}
