package seen;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongFunction;
import java.util.regex.Pattern;

/** Keeps a filter open while any thread is in a call, and logs what its answers do not show. */
final class Handle {
    private static final Cleaner CLEANER = Cleaner.create();
    private static final Pattern CONTROL = Pattern.compile("\\p{Cc}");
    private static final long LOOK_EVERY_NS = 1_000_000_000;
    private static final long CLOSE_POLL_NS = 1_000_000;
    private static final int INFOHASH_BYTES = 20;

    final Log log;
    final Policy policy;
    final Outage outage;
    final Kept kept;
    final Renewer renewer = new Renewer(this);
    final Owners owners = new Owners();

    private final byte[] address;
    private final Options options;
    private final RollbackWatch watch;
    /** 0 until the store has been reached, which under onError may be after the constructor. */
    private final AtomicLong filter = new AtomicLong();
    private final Cleaner.Cleanable freeing;
    /** Not a lock, which a StackOverflowError can leave held. */
    private final AtomicInteger calls = new AtomicInteger();
    private final AtomicBoolean closed = new AtomicBoolean();
    private final AtomicLong rollbacks = new AtomicLong();
    private final AtomicBoolean overCapacity = new AtomicBoolean();
    private final AtomicBoolean withinCapacity = new AtomicBoolean();
    private volatile long lookedAt = System.nanoTime() - LOOK_EVERY_NS;
    /** Of Redis; 0 for a file. */
    private volatile int masters;
    private volatile boolean infohashes;

    Handle(String address, Options options) {
        this.address = Packed.terminated(address);
        this.options = options.copy();
        log = new Log(CONTROL.matcher(
                new String(Native.showAddress(this.address), StandardCharsets.UTF_8))
                .replaceAll("?"));
        policy = options.policy();
        outage = new Outage(log, policy);
        kept = new Kept(log);
        watch = new RollbackWatch(log);
        freeing = CLEANER.register(this, freeing(filter, kept, outage, watch));
    }

    /** Static, since a cleaner's action must not refer to its object. */
    private static Runnable freeing(AtomicLong filter, Kept kept, Outage outage,
            RollbackWatch watch) {
        return () -> {
            watch.close();
            Native.close(filter.get());
            kept.close();
            outage.close();
        };
    }

    private synchronized long open() {
        if (filter.get() == 0) {
            int[] count = new int[1];
            long pointer = options.open(address, count);
            masters = count[0];
            filter.set(pointer);
            infohashes = cachedInfo(filter.get()).type() == Type.INFOHASH;
        }
        return filter.get();
    }

    private <T> T use(LongFunction<T> work, long now) {
        calls.addAndGet(1);
        try {
            if (closed.get()) {
                throw new IllegalStateException("the filter is closed");
            }
            long pointer = filter.get() != 0 ? filter.get() : open();
            if (now - lookedAt >= LOOK_EVERY_NS) {
                look();
            }
            return work.apply(pointer);
        } finally {
            calls.addAndGet(-1);
            Reference.reachabilityFence(this);
        }
    }

    <T> T tryOnce(LongFunction<T> work, long now) {
        String cause = outage.skipping;
        if (cause != null && !closed.get()) {
            throw new SeenException(SeenException.Status.UNAVAILABLE, cause);
        }
        return use(work, now);
    }

    /** For renewing, where a lease that runs out makes up for a failure. */
    byte[] tryQuietly(Batch batch) {
        byte[] answers = new byte[batch.items.size()];
        try {
            return tryOnce(pointer -> {
                batch.send(pointer, answers);
                return answers;
            }, System.nanoTime());
        } catch (SeenException | IllegalStateException failure) {
            return answers;
        }
    }

    /**
     * Reads every shard's header, so that all of a Cluster must be up. A failure that no guess may
     * cover counts as an answer, so that the next call meets it.
     */
    boolean probe() {
        try {
            use(pointer -> Native.inspect(pointer, Native.DETAIL_COUNTS), System.nanoTime());
            return true;
        } catch (SeenException failure) {
            return failure.status() != SeenException.Status.UNAVAILABLE;
        } catch (IllegalStateException closing) {
            return false;
        }
    }

    /** Whether an item whose reply was lost gets its true answer when it is asked again. */
    boolean settles() {
        try {
            return use(Handle::cachedInfo, System.nanoTime()).settles();
        } catch (IllegalStateException closing) {
            return false;
        }
    }

    boolean isCluster() {
        return masters > 1;
    }

    /** Goes before each offer. Beside a file no offer is remembered. */
    void watchOffers(long pointer) {
        if (masters > 0) {
            watch.start(pointer);
        }
    }

    /** Goes before each take, which may give up an entry in any store. */
    void watchTakes(long pointer) {
        watch.start(pointer);
    }

    /** How long the leases last that a batch has just renewed; 0 if the filter is closed. */
    long leaseMs(Batch renewal) {
        try {
            return renewal.leaseMs() != 0 ? renewal.leaseMs()
                    : new QueuePolicy(use(Native::getQueuePolicy, System.nanoTime())).leaseMs();
        } catch (IllegalStateException closing) {
            return 0;
        }
    }

    /** False for an item that the library would refuse, as far as can be told without it. */
    boolean mayTake(byte[] item) {
        return !infohashes || item.length == INFOHASH_BYTES || Native.parseInfohash(item) != null;
    }

    boolean[] ask(Batch batch) {
        return new ItemCall(this, batch).complete();
    }

    /** Closes a lease or a task. If its block ends because a wait ran out, it does not wait too. */
    void handBack(Batch batch) {
        ItemCall call = new ItemCall(this, batch);
        call.waits = !outage.hasJustGivenUp();
        call.complete();
    }

    private static Info cachedInfo(long pointer) {
        return new Info(Native.inspect(pointer, Native.DETAIL_CACHED));
    }

    private void look() {
        lookedAt = System.nanoTime();
        Info info = cachedInfo(filter.get());
        if (rollbacks.getAndAccumulate(info.rollbacks(), Math::max) < info.rollbacks()) {
            log.warn(" has been rolled back, so some items may have been new twice");
        }
        if (info.overCapacity() && !overCapacity.getAndSet(true)) {
            log.warn(" is over its capacity, so more new items are taken for seen;"
                    + " `seen info` gives the rate");
        }
        boolean within = !info.grows() && info.layers() == 1;
        if (withinCapacity.getAndSet(within) && !within && !info.overCapacity()) {
            log.warn(" has passed its capacity, and now grows to keep its error rate");
        }
    }

    void close() {
        outage.close();
        boolean first = !closed.getAndSet(true);
        renewer.close();
        boolean interrupted = false;
        while (calls.get() > 0) {
            interrupted |= Thread.interrupted(); // or the thread would not park
            LockSupport.parkNanos(CLOSE_POLL_NS);
        }
        if (interrupted) {
            Thread.currentThread().interrupt();
        }
        if (first) {
            try {
                if (filter.get() != 0) {
                    look();
                }
            } finally {
                freeing.clean();
            }
        }
    }
}
