package seen;

import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.CodingErrorAction;
import java.nio.charset.StandardCharsets;
import java.time.Duration;

/**
 * One attempt at an entry of the queue. It renews itself until it is ended, for up to {@link
 * Options#renewFor}. End each task: one that is left open may keep the process from getting others.
 *
 * <pre>{@code
 * for (Task task : crawl.tasks(Terms.DEFAULT)) {
 *     task.run(() -> fetch(task.item(), task.payload()));
 * }
 * }</pre>
 *
 * <p>Closing a task fails it, unless it has been ended. Java does not show {@link #close} the
 * exception that ends a block, so only {@link #run} can keep that as the reason by itself.
 */
public final class Task implements AutoCloseable {
    /**
     * What {@link Task#run} runs.
     *
     * @param <E> the checked exception that it may throw
     */
    @FunctionalInterface
    public interface Work<E extends Exception> {
        /**
         * Does the work.
         *
         * @throws E if that fails
         */
        void run() throws E;
    }

    private static final int REASON_BYTES = 255;

    private final Handle handle;
    private final Terms terms;
    private final byte[] item;
    private final byte[] payload;
    private final long token;
    private final int attempt;
    private final long sightings;
    private final Renewer.Hold hold;
    private volatile boolean ended;

    Task(Handle handle, Terms terms, byte[] item, byte[] payload, long[] numbers) {
        this.handle = handle;
        this.terms = terms;
        this.item = item;
        this.payload = payload;
        token = numbers[0];
        attempt = (int) numbers[1];
        sightings = numbers[2];
        hold = new Renewer.Hold(batch(Native.EXTEND), numbers[3], this);
        handle.renewer.start(hold);
    }

    private Batch batch(int verb) {
        Batch batch = new Batch(verb, Packed.of(item));
        batch.tokens = new long[] {token};
        batch.terms = terms;
        return batch;
    }

    private Batch failure(String reason, Terms how) {
        Batch batch = batch(Native.FAIL);
        batch.terms = how;
        batch.reason = reason == null ? null : encodeReason(reason);
        return batch;
    }

    /**
     * Makes any text fit for C, so that a task's failure never fails for its reason. The text is
     * cut here, since the library's cut could split a character.
     */
    private static byte[] encodeReason(String reason) {
        byte[] terminated = new byte[REASON_BYTES + 1];
        StandardCharsets.UTF_8.newEncoder().onMalformedInput(CodingErrorAction.REPLACE).encode(
                CharBuffer.wrap(reason.replace('\0', '?')),
                ByteBuffer.wrap(terminated, 0, REASON_BYTES), true);
        return terminated;
    }

    /** The class has no package here, so that more of the message fits. */
    private static String describe(Throwable cause) {
        String type = cause.getClass().getName();
        String message = cause.getLocalizedMessage();
        return type.substring(type.lastIndexOf('.') + 1) + (message == null ? "" : ": " + message);
    }

    private void markEnded() {
        ended = true;
        handle.renewer.end(hold);
    }

    private boolean end(Batch batch) {
        markEnded();
        return handle.ask(batch)[0];
    }

    private void handBack(Batch batch) {
        markEnded();
        handle.handBack(batch);
    }

    /**
     * The item.
     *
     * @return its bytes, as it was offered with this payload
     */
    public byte[] item() {
        return item.clone();
    }

    /**
     * The payload.
     *
     * @return the newest that has not been tried, or else the newest
     */
    public byte[] payload() {
        return payload.clone();
    }

    /**
     * The number of this attempt.
     *
     * @return 1 for the first
     */
    public int attempt() {
        return attempt;
    }

    /**
     * The sightings of the item.
     *
     * @return how often it has been offered
     */
    public long sightings() {
        return sightings;
    }

    /**
     * Runs the work, and then ends the task, unless the work has done so. The task is done if the
     * work returns. If the work throws, the task fails with the exception's type and message as its
     * reason; but it is put back if the thread was interrupted, which is not the task's fault.
     *
     * @param work what to do
     * @param <E> its checked exception
     * @throws E what the work throws
     */
    public <E extends Exception> void run(Work<E> work) throws E {
        try {
            work.run();
        } catch (Throwable cause) {
            endAfter(cause);
            throw cause;
        }
        if (!ended) {
            done();
        }
    }

    private void endAfter(Throwable cause) {
        if (ended) {
            return;
        }
        boolean interrupted =
                cause instanceof InterruptedException || Thread.currentThread().isInterrupted();
        try {
            handBack(interrupted ? batch(Native.PUT_BACK) : failure(describe(cause), terms));
        } catch (RuntimeException failure) {
            cause.addSuppressed(failure);
        }
    }

    /**
     * Records the item, and removes its entry.
     *
     * @return true if the item was not yet seen
     */
    public boolean done() {
        return end(batch(Native.DONE));
    }

    /**
     * Counts the attempt, so that the entry backs off or is given up.
     *
     * @return true if the task was still yours
     */
    public boolean fail() {
        return end(failure(null, terms));
    }

    /**
     * As {@link #fail()}, with a reason.
     *
     * @param reason of which the entry keeps 255 bytes; or null
     * @return true if the task was still yours
     */
    public boolean fail(String reason) {
        return end(failure(reason, terms));
    }

    /**
     * As {@link #fail()}, with an exception's type and message as the reason.
     *
     * @param cause the exception
     * @return true if the task was still yours
     */
    public boolean fail(Throwable cause) {
        return fail(describe(cause));
    }

    /**
     * As {@link #fail(String)}, with a wait in place of the back-off.
     *
     * @param reason or null
     * @param retryAfter when the entry is due again, unless this was its last attempt; a negative
     *     time means now, and the longest is a year
     * @return true if the task was still yours
     */
    public boolean fail(String reason, Duration retryAfter) {
        return end(failure(reason, terms.retryingAfter(retryAfter)));
    }

    /**
     * As {@link #fail(String)}, but the entry gets no further attempt.
     *
     * @param reason or null
     * @return true if the task was still yours
     */
    public boolean giveUp(String reason) {
        return end(failure(reason, terms.givingUp()));
    }

    /**
     * Makes the entry due at once, and counts no attempt.
     *
     * @return true if the task was still yours
     */
    public boolean putBack() {
        return end(batch(Native.PUT_BACK));
    }

    /**
     * Renews the lease.
     *
     * @return true if the task was still yours
     */
    public boolean extend() {
        Batch renewal = batch(Native.EXTEND);
        try {
            return handle.ask(renewal)[0];
        } finally {
            handle.renewer.noteLease(hold, handle.leaseMs(renewal));
        }
    }

    /** Fails the task, unless it has been ended. */
    @Override
    public void close() {
        if (!ended) {
            handBack(failure("the task was closed before it was done", terms));
        }
    }
}
