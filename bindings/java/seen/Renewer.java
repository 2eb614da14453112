package seen;

import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;

/** Renews the leases and tasks of one open filter until they are ended, from one thread. */
final class Renewer {
    private static final int RENEWALS_PER_LEASE = 3;
    // After a renewal that got no answer.
    private static final long RETRY_PAUSE_NS = TimeUnit.MILLISECONDS.toNanos(500);
    // With nothing to renew for so long, the thread ends.
    private static final long IDLE_NS = TimeUnit.SECONDS.toNanos(2);

    /** A lease or a task. */
    static final class Hold {
        private final Batch renewal;
        /** The Task, or null for a lease. */
        private final Reference<Object> task;
        private final long began = System.nanoTime();
        private long interval;
        private long due;
        private boolean wasSent;

        Hold(Batch renewal, long leaseMs, Object task) {
            this.renewal = renewal;
            this.task = task == null ? null : new WeakReference<>(task);
            interval = intervalOf(leaseMs);
            due = began + interval;
        }

        /** Nobody can end such a task, and its process may get no other while it is renewed. */
        boolean wasDropped() {
            return task != null && task.get() == null;
        }
    }

    private final Handle handle;
    private final Set<Hold> holds = new HashSet<>();
    private final Lock sending = new ReentrantLock();
    private boolean running;
    private boolean closed;
    private long wakesAt;

    Renewer(Handle handle) {
        this.handle = handle;
    }

    private static long intervalOf(long leaseMs) {
        return Amounts.nanos(leaseMs) / RENEWALS_PER_LEASE;
    }

    synchronized void start(Hold hold) {
        if (closed || handle.policy.renewForNs == 0) {
            return;
        }
        holds.add(hold);
        if (!running) {
            Background.start("seen-renewer", this::run);
            running = true;
        } else if (hold.due - wakesAt < 0) {
            notifyAll();
        }
    }

    synchronized void end(Hold hold) {
        holds.remove(hold);
    }

    /**
     * Follows a renewal, since the stored policy may have changed the lease. 0 is unknown. The next
     * renewal is never put off: a longer lease may be from just after this renewal.
     */
    synchronized void noteLease(Hold hold, long leaseMs) {
        if (leaseMs != 0) {
            hold.interval = intervalOf(leaseMs);
            long due = System.nanoTime() + hold.interval;
            if (due - hold.due < 0) {
                hold.due = due;
                notifyAll();
            }
        }
    }

    /** A lease is renewed by claiming it again, which after its release would take it back. */
    void endAndWait(Hold hold) {
        end(hold);
        if (hold.wasSent) {
            sending.lock();
            sending.unlock();
        }
    }

    synchronized void close() {
        closed = true;
        holds.clear();
        notifyAll();
    }

    private void run() {
        while (waitUntilDue()) {
            sending.lock();
            try {
                dueGroups().forEach(this::renew);
            } finally {
                sending.unlock();
            }
        }
    }

    private synchronized boolean waitUntilDue() {
        boolean wasIdle = false;
        while (!closed && !(wasIdle && holds.isEmpty())
                && !Thread.currentThread().isInterrupted()) {
            long now = System.nanoTime();
            long nanos = IDLE_NS;
            for (Hold hold : holds) {
                nanos = Math.min(nanos, hold.due - now);
            }
            if (nanos <= 0) {
                return true;
            }
            wasIdle = holds.isEmpty();
            wakesAt = now + nanos;
            try {
                TimeUnit.NANOSECONDS.timedWait(this, nanos);
            } catch (InterruptedException exiting) {
                break;
            }
        }
        running = false;
        return false;
    }

    /** Holds that are half due go along, so that batches are large and few. */
    private synchronized Collection<List<Hold>> dueGroups() {
        Map<List<Object>, List<Hold>> groups = new HashMap<>();
        long now = System.nanoTime();
        for (Hold hold : holds) {
            if (hold.due - now <= hold.interval / 2) {
                hold.wasSent = true;
                hold.due = now + hold.interval;
                List<Object> kind = Arrays.asList(hold.renewal.owner, hold.renewal.leaseMs());
                groups.computeIfAbsent(kind, key -> new ArrayList<>()).add(hold);
            }
        }
        return groups.values();
    }

    private void renew(List<Hold> group) {
        Batch model = group.get(0).renewal;
        Batch batch = model.like(model.verb, Packed.of(
                group.stream().map(hold -> hold.renewal.items.get(0)).toArray(byte[][]::new)));
        if (model.tokens != null) {
            batch.tokens = group.stream().mapToLong(hold -> hold.renewal.tokens[0]).toArray();
        }
        byte[] answers = handle.tryQuietly(batch);
        long leaseMs = handle.leaseMs(batch);
        for (int i = 0; i < answers.length; i++) {
            noteLease(group.get(i), leaseMs);
            String cause = note(group.get(i), answers[i]);
            if (cause != null) {
                handle.log.warn(" no longer renews the lease of %s: %s",
                        Log.quote(batch.items.get(i)), cause);
            }
        }
    }

    /** Returns why the hold is over, or null. */
    private synchronized String note(Hold hold, byte answer) {
        long now = System.nanoTime();
        if (!Native.isAnswer(hold.renewal.verb, answer)) {
            hold.due = now + Math.min(RETRY_PAUSE_NS, hold.interval);
        } else if (!Native.isTrue(hold.renewal.verb, answer)) {
            return holds.remove(hold) ? "the item was recorded, or has passed to another worker"
                    : null;
        }
        if (hold.wasDropped() && holds.remove(hold)) {
            return "the task was dropped without being ended";
        }
        return now - hold.began >= handle.policy.renewForNs && holds.remove(hold)
                ? "its work has run for over renewFor" : null;
    }
}
