package seen;

import java.nio.ByteBuffer;

/**
 * The outcome of a claim. It renews itself until it is done or closed, for up to {@link
 * Options#renewFor}. Closing it releases the item, unless that is done.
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
    private final Batch claim;
    private final Renewer.Hold hold;
    private final long cooldownMs;
    private final boolean granted;
    private volatile boolean ended;

    Lease(Handle handle, byte[] item, long leaseMs, long cooldownMs) {
        this.handle = handle;
        this.cooldownMs = cooldownMs;
        ByteBuffer key = Owners.key(item);
        claim = new Batch(Native.CLAIM, Packed.of(item));
        claim.owner = handle.owners.assign(key);
        claim.durationMs = leaseMs;
        ItemCall call = new ItemCall(handle, claim);
        try {
            granted = call.complete()[0];
        } catch (SeenException failure) {
            handle.owners.noteAbandoned(key, claim.owner);
            throw failure;
        }
        hold = new Renewer.Hold(claim, leaseMs, null);
        if (granted) {
            handle.renewer.start(hold);
        } else if (call.wasGuessed()) {
            handle.owners.noteAbandoned(key, claim.owner);
        } else {
            handle.owners.noteRefused(key, claim.owner);
        }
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
        return granted && !ended && handle.ask(claim)[0];
    }

    /**
     * Records the item, if the lease was granted.
     *
     * @return true if you were the first to
     */
    public boolean done() {
        ended = true;
        handle.renewer.end(hold);
        return granted && handle.ask(claim.like(Native.ADD, claim.items))[0];
    }

    /** Unless the item is done, hands it back, to be claimed after the cooldown. */
    @Override
    public void close() {
        if (granted && !ended) {
            ended = true;
            handle.renewer.endAndWait(hold);
            Batch release = claim.like(Native.RELEASE, claim.items);
            release.durationMs = cooldownMs;
            handle.handBack(release);
        }
    }
}
