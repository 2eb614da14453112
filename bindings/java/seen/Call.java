package seen;

import java.util.concurrent.TimeUnit;
import java.util.function.LongFunction;

/** A series of tries, which lasts until the store answers or the time to retry is up. */
class Call {
    private static final long FIRST_PAUSE_NS = TimeUnit.MILLISECONDS.toNanos(10);
    private static final long LONGEST_PAUSE_NS = TimeUnit.MILLISECONDS.toNanos(500);

    final Handle handle;
    /** Of the latest try, or null. */
    SeenException error;
    long triedAt;
    boolean waits = true;
    private long pauseNs;
    private long deadline;

    Call(Handle handle) {
        this.handle = handle;
    }

    /** For work with no items. A guess that is not null is the result under onError. */
    final <T> T query(LongFunction<T> work, T guess) {
        T result;
        do {
            result = attempt(work);
        } while (pause());
        if (error == null) {
            return result;
        }
        if (guesses(0) && guess != null) {
            return guess;
        }
        throw error;
    }

    final <T> T attempt(LongFunction<T> work) {
        SeenException earlier = error;
        error = null;
        triedAt = System.nanoTime();
        try {
            return handle.tryOnce(work, triedAt);
        } catch (SeenException failure) {
            error = failure;
            return null;
        } catch (IllegalStateException closed) {
            if (earlier == null) {
                throw closed;
            }
            error = earlier; // the filter was closed just after the pause
            return null;
        }
    }

    final boolean isUnavailable() {
        return error != null && error.status() == SeenException.Status.UNAVAILABLE;
    }

    /** Waits until the next try, or returns false if there is to be none. */
    final boolean pause() {
        Outage outage = handle.outage;
        boolean hasWaited = pauseNs > 0;
        if (waits && isUnavailable() && !outage.guessing && !outage.isStopped()) {
            long now = System.nanoTime();
            deadline = hasWaited ? deadline : now + handle.policy.retryForNs;
            if (deadline - now > 0) {
                outage.noteWaiting(error);
                hasWaited = true;
                pauseNs = Math.min(Math.max(2 * pauseNs, FIRST_PAUSE_NS), LONGEST_PAUSE_NS);
                if (outage.pause(Math.min(pauseNs, deadline - now))) {
                    return true;
                }
            }
        }
        if (hasWaited) {
            outage.noteEndOfWait(!isUnavailable());
        }
        return false;
    }

    /** Whether onError covers the failure. If so, it counts so many guessed items. */
    final boolean guesses(int count) {
        if (!isUnavailable() || handle.policy.onError == OnError.FAIL
                || handle.outage.isStopped()) {
            return false;
        }
        handle.outage.noteGuesses(count, error, triedAt, handle);
        return true;
    }
}
