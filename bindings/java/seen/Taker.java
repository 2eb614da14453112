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

    private boolean isDrained() {
        QueueInfo queue = filter.queueInfo();
        return queue.waiting() + queue.delayed() + queue.running() == 0;
    }

    @Override
    public boolean hasNext() {
        long pause = FIRST_PAUSE_MS;
        while (taken == null && !Thread.currentThread().isInterrupted()) {
            List<Task> found = filter.take(1, terms);
            if (!found.isEmpty()) {
                taken = found.get(0);
            } else if (drain && isDrained()) {
                break;
            } else {
                sleep(pause);
                pause = Math.min(2 * pause, LONGEST_PAUSE_MS);
            }
        }
        return taken != null;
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
