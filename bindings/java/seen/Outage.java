package seen;

import java.util.Locale;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;

/** What the calls of one open filter share while its store is away: the log lines, and guessing. */
final class Outage {
    private static final long REMINDER_NS = TimeUnit.SECONDS.toNanos(30);
    private static final long PROBE_PAUSE_NS = TimeUnit.MILLISECONDS.toNanos(100);
    // A call that begins so soon after a good probe, and fails, shows the probe wrong.
    private static final long RELAPSE_NS = TimeUnit.SECONDS.toNanos(1);
    private static final int REST_FACTOR = 4; // time-outs then take at most a fifth of the time

    /** Calls do not wait, and a thread probes the store. */
    volatile boolean guessing;
    /** Unless it is null, calls do not try the store either, and fail with this message. */
    volatile String skipping;

    private final Log log;
    private final Policy policy;
    private final CountDownLatch closing = new CountDownLatch(1);
    private boolean waiting;
    private long began;
    private long loggedAt;
    private long probedAt = System.nanoTime() - TimeUnit.DAYS.toNanos(1);
    private volatile long gaveUpAt = probedAt;
    private long guesses;

    Outage(Log log, Policy policy) {
        this.log = log;
        this.policy = policy;
    }

    /** Whether this thread has been interrupted, or the filter closed. Either ends a wait. */
    boolean isStopped() {
        return Thread.currentThread().isInterrupted() || closing.getCount() == 0;
    }

    /** False if the pause was stopped. The thread then stays interrupted. */
    boolean pause(long nanos) {
        try {
            return !closing.await(nanos, TimeUnit.NANOSECONDS);
        } catch (InterruptedException interrupt) {
            Thread.currentThread().interrupt();
            return false;
        }
    }

    synchronized void noteWaiting(SeenException error) {
        long now = System.nanoTime();
        if (waiting && now - loggedAt < REMINDER_NS) {
            return;
        }
        began = waiting ? began : now;
        waiting = true;
        loggedAt = now;
        log.warn(": %s; waiting up to %.1f s for it", error.getMessage(), policy.retryForNs / 1e9);
    }

    synchronized void noteEndOfWait(boolean answered) {
        if (waiting && answered) {
            logReturn(began);
        }
        waiting = false;
        gaveUpAt = answered ? gaveUpAt : System.nanoTime();
    }

    boolean hasJustGivenUp() {
        return System.nanoTime() - gaveUpAt < TimeUnit.SECONDS.toNanos(1);
    }

    private void logReturn(long since) {
        log.warn(" is back after %.1f s", (System.nanoTime() - since) / 1e9);
    }

    /**
     * In a Cluster the other masters still answer, and the library skips the ones that do not.
     * Elsewhere calls leave the store alone until a probe has reached it.
     */
    synchronized void noteGuesses(int count, SeenException error, long triedAt, Handle handle) {
        long now = System.nanoTime();
        guesses += count;
        if (!guessing) {
            log.warn(": %s; items count as %s until it is back", error.getMessage(), guess());
            // A probe only reads, so it passes when writes time out, as for want of replicas.
            long rest = triedAt - probedAt < RELAPSE_NS ? REST_FACTOR * (now - triedAt) : 0;
            Background.start("seen-probe", () -> watch(handle, rest, now));
            guessing = true;
            skipping = handle.isCluster() ? null : error.getMessage();
            loggedAt = now;
        } else if (now - loggedAt >= REMINDER_NS) {
            log.warn(" is still unavailable; %d items guessed so far", guesses);
            loggedAt = now;
        }
    }

    private String guess() {
        return policy.onError.name().toLowerCase(Locale.ROOT);
    }

    private void watch(Handle handle, long rest, long since) {
        for (long nanos = rest; pause(nanos); nanos = PROBE_PAUSE_NS) {
            if (handle.probe()) {
                synchronized (this) {
                    guessing = false;
                    skipping = null;
                    probedAt = System.nanoTime();
                }
                logReturn(since);
                return;
            }
        }
    }

    synchronized void close() {
        closing.countDown();
        if (guesses > 0) {
            log.warn(" guessed %d items to be %s while its store was unavailable; guesses may not"
                    + " be recorded", guesses, guess());
            guesses = 0;
        }
    }
}
