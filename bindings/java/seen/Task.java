package seen;

/**
 * One attempt at an entry of the queue. It renews itself until it is ended, for up to {@link
 * Options#renewFor}. Closing it fails it, unless it has been ended.
 *
 * <pre>{@code
 * for (Task task : crawl.tasks(Terms.DEFAULT)) {
 *     try (task) {
 *         if (fetch(task.item(), task.payload())) {
 *             task.done();
 *         }
 *     }
 * }
 * }</pre>
 */
public final class Task implements AutoCloseable {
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
        hold = new Renewer.Hold(batch(Native.EXTEND), terms.leaseMs());
        handle.renewer.start(hold);
    }

    private Batch batch(int verb) {
        Batch batch = new Batch(verb, Packed.of(item));
        batch.tokens = new long[] {token};
        batch.terms = terms;
        return batch;
    }

    private boolean ask(int verb) {
        return handle.ask(batch(verb))[0];
    }

    private boolean end(int verb) {
        ended = true;
        handle.renewer.end(hold);
        return ask(verb);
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
     * Records the item, and removes its entry.
     *
     * @return true if you were the first to
     */
    public boolean done() {
        return end(Native.DONE);
    }

    /**
     * Counts the attempt, so that the entry backs off or is given up.
     *
     * @return true if the task was still yours
     */
    public boolean fail() {
        return end(Native.FAIL);
    }

    /**
     * Makes the entry due at once, and counts no attempt.
     *
     * @return true if the task was still yours
     */
    public boolean putBack() {
        return end(Native.PUT_BACK);
    }

    /**
     * Renews the lease.
     *
     * @return true if the task was still yours
     */
    public boolean extend() {
        return ask(Native.EXTEND);
    }

    /** Fails the task, unless it has been ended. */
    @Override
    public void close() {
        if (!ended) {
            ended = true;
            handle.renewer.end(hold);
            handle.handBack(batch(Native.FAIL));
        }
    }
}
