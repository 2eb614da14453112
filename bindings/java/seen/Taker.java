package seen;

import java.util.Iterator;
import java.util.List;
import java.util.NoSuchElementException;

/** Waits for one task after another. */
final class Taker implements Iterator<Task> {
    // The pause after a take that finds nothing doubles, so that short back-offs stay short.
    private static final long FIRST_PAUSE_MS = 10;
    private static final long LONGEST_PAUSE_MS = 500;

    private final Filter filter;
    private final Terms terms;
    private final boolean drain;
    private Task taken;

    Taker(Filter filter, Terms terms, boolean drain) {
        this.filter = filter;
        this.terms = terms;
        this.drain = drain;
    }

    @Override
    public boolean hasNext() {
        try {
            waitForTask();
        } catch (SeenException failure) {
            if (failure.status() != SeenException.Status.UNAVAILABLE
                    || !Thread.currentThread().isInterrupted()) {
                throw failure;
            }
        }
        return taken != null;
    }

    private void waitForTask() {
        long pause = FIRST_PAUSE_MS;
        while (taken == null && !Thread.currentThread().isInterrupted()) {
            List<Task> found = filter.take(1, terms);
            if (!found.isEmpty()) {
                taken = found.get(0);
            } else if (drain && filter.isDrained()) {
                break;
            } else {
                sleep(pause);
                pause = Math.min(2 * pause, LONGEST_PAUSE_MS);
            }
        }
    }

    private static void sleep(long millis) {
        try {
            Thread.sleep(millis);
        } catch (InterruptedException interrupt) {
            Thread.currentThread().interrupt();
        }
    }

    @Override
    public Task next() {
        if (!hasNext()) {
            throw new NoSuchElementException();
        }
        Task task = taken;
        taken = null;
        return task;
    }
}
