package seen;

import java.util.UUID;

/**
 * The outcome of a claim. Closing it releases the item, unless that is done.
 *
 * <pre>{@code
 * try (Lease lease = crawl.claim(url, Duration.ofMinutes(5), Duration.ZERO)) {
 *     if (lease.granted()) {
 *         fetch(url);
 *         lease.done();
 *     }
 * }
 * }</pre>
 */
public final class Lease implements AutoCloseable {
    private final Handle handle;
    private final Packed item;
    private final long leaseMs;
    private final long cooldownMs;
    // Its own, so that threads exclude each other too.
    private final byte[] owner = Packed.terminated(UUID.randomUUID().toString());
    private final boolean granted;
    private volatile boolean ended;

    Lease(Handle handle, Packed item, long leaseMs, long cooldownMs) {
        this.handle = handle;
        this.item = item;
        this.leaseMs = leaseMs;
        this.cooldownMs = cooldownMs;
        granted = ask(Native.CLAIM, leaseMs);
    }

    private boolean ask(int verb, long durationMs) {
        return handle.ask(verb, item, null, 0, null, owner, durationMs)[0];
    }

    /**
     * Whether to do the work.
     *
     * @return true if the item was unseen, and was leased to you
     */
    public boolean granted() {
        return granted;
    }

    /**
     * Renews the lease.
     *
     * @return false if it has passed to another worker, or has been ended
     */
    public boolean extend() {
        return granted && !ended && ask(Native.CLAIM, leaseMs);
    }

    /**
     * Records the item, if the lease was granted.
     *
     * @return true if you were the first to
     */
    public boolean done() {
        ended = true;
        return granted && ask(Native.ADD, 0);
    }

    /** Unless the item is done, hands it back, to be claimed after the cooldown. */
    @Override
    public void close() {
        if (granted && !ended) {
            ended = true;
            ask(Native.RELEASE, cooldownMs);
        }
    }
}
