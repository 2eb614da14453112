package seen;

import java.util.Arrays;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Looks for rollbacks of a queue in Redis, and logs them. The library offers again what a rollback
 * has lost, but only when it is called, and it never prints. So a thread calls it now and then, for
 * a worker that may have nothing more to ask. It also logs the entries that a take has given up,
 * since no failed task tells of those.
 *
 * <p>It does not refer to its Handle, which can thus be collected while the thread runs.
 */
final class RollbackWatch {
    private static final long CHECK_EVERY_SECONDS = 2;
    /** The position of this total. Those before it are about rollbacks. */
    private static final int DEATHS = 3;

    private final Log log;
    private final CountDownLatch closing = new CountDownLatch(1);
    /** The library's handle, or 0 before the first offer or take, and after the close. */
    private final AtomicLong filter = new AtomicLong();
    private long[] logged = new long[DEATHS + 1];

    RollbackWatch(Log log) {
        this.log = log;
    }

    /** Does nothing if it has started. */
    void start(long pointer) {
        if (filter.get() == 0 && filter.compareAndSet(0, pointer)) {
            Background.start("seen-rollbacks", this::run);
        }
    }

    /** Looks for the last time. Once this returns, the library's handle may be freed. */
    synchronized void close() {
        closing.countDown();
        try {
            check(true);
        } finally {
            filter.set(0);
        }
    }

    private void run() {
        try {
            while (!closing.await(CHECK_EVERY_SECONDS, TimeUnit.SECONDS)) {
                check(false);
            }
        } catch (InterruptedException exiting) {
            check(true);
        }
    }

    /** A failure matters only in the last check, since any other is made up for by the next. */
    private synchronized void check(boolean last) {
        if (filter.get() == 0) {
            return;
        }
        long[] totals = logged.clone();
        try {
            Native.checkOffers(filter.get(), totals);
        } catch (SeenException failure) {
            SeenException.Status status = failure.status();
            if (last && (status == SeenException.Status.UNAVAILABLE
                    || status == SeenException.Status.FULL
                    || status == SeenException.Status.LOST)) {
                log.warn(" could not make sure that its queue still has the recent offers: %s",
                        failure.getMessage());
            }
        }
        if (!Arrays.equals(totals, 0, DEATHS, logged, 0, DEATHS)) {
            log.warn(" has had its queue rolled back or repaired: %d offers were repeated, and %d"
                    + " are lost; some tasks may run twice", totals[1] - logged[1],
                    totals[2] - logged[2]);
        }
        long deaths = totals[DEATHS] - logged[DEATHS];
        if (deaths > 0) {
            log.warn(" gave up %d %s whose worker kept dying, or whose lease kept running out;"
                    + " see Filter.entries", deaths, deaths == 1 ? "entry" : "entries");
        }
        logged = totals;
    }
}
