package seen;

import java.lang.System.Logger;
import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.LongFunction;

/** Keeps a filter open while any thread is in a call, and logs what its answers do not show. */
final class Handle {
    private static final Logger LOG = System.getLogger("seen");
    private static final Cleaner CLEANER = Cleaner.create();
    private static final long LOOK_EVERY_NS = 1_000_000_000;

    final String name;
    private final long filter;
    private final Cleaner.Cleanable closing;
    private final ReadWriteLock lock = new ReentrantReadWriteLock();
    private final AtomicLong rollbacks = new AtomicLong();
    private final AtomicBoolean overCapacity = new AtomicBoolean();
    private volatile long lookedAt = System.nanoTime() - LOOK_EVERY_NS;
    private boolean closed;

    Handle(String address, Options options) {
        byte[] text = Packed.terminated(address);
        name = new String(Native.showAddress(text), StandardCharsets.UTF_8)
                .replaceAll("\\p{Cc}", "?");
        long opened = options.open(text);
        filter = opened;
        closing = CLEANER.register(this, () -> Native.close(opened));
    }

    <T> T call(LongFunction<T> work) {
        Lock shared = lock.readLock();
        shared.lock();
        try {
            if (closed) {
                throw new IllegalStateException("the filter is closed");
            }
            if (System.nanoTime() - lookedAt >= LOOK_EVERY_NS) {
                look();
            }
            return work.apply(filter);
        } finally {
            shared.unlock();
            Reference.reachabilityFence(this);
        }
    }

    /** Any of payloads, terms and owner may be null. */
    boolean[] ask(int verb, Packed items, Packed payloads, long token, Terms terms, byte[] owner,
            long durationMs) {
        byte[] answers = new byte[items.size()];
        boolean[] results = new boolean[answers.length];
        call(pointer -> {
            Native.ask(pointer, verb, items.bytes, items.offsets,
                    payloads == null ? null : payloads.bytes,
                    payloads == null ? null : payloads.offsets, token,
                    terms == null ? null : terms.values, owner, durationMs, answers);
            return null;
        });
        for (int i = 0; i < answers.length; i++) {
            results[i] = Native.isTrue(verb, answers[i]);
        }
        return results;
    }

    private void look() {
        lookedAt = System.nanoTime();
        Info info = new Info(Native.inspect(filter, Native.DETAIL_CACHED));
        if (rollbacks.getAndAccumulate(info.rollbacks(), Math::max) < info.rollbacks()) {
            warn(" has been rolled back, so some items may have been new twice");
        }
        if (info.overCapacity() && !overCapacity.getAndSet(true)) {
            warn(" is over its capacity, so more new items are taken for seen");
        }
    }

    private void warn(String text) {
        LOG.log(Logger.Level.WARNING, name + text);
    }

    void close() {
        Lock alone = lock.writeLock();
        alone.lock();
        try {
            if (!closed) {
                closed = true;
                look();
            }
        } finally {
            closing.clean();
            alone.unlock();
        }
    }
}
