package seen;

import java.time.Duration;

/**
 * How many entries a queue has of each kind, and its totals. A total counts what all workers
 * together have done since the last clear.
 */
public final class QueueInfo {
    private final long[] numbers;

    /** In the order of inspect_queue, in native.c. */
    QueueInfo(long[] numbers) {
        this.numbers = numbers;
    }

    /**
     * The waiting entries.
     *
     * @return those that are due, or whose lease has run out
     */
    public long waiting() {
        return numbers[0];
    }

    /**
     * The delayed entries.
     *
     * @return those that are backing off, or were offered with a delay
     */
    public long delayed() {
        return numbers[1];
    }

    /**
     * The running entries.
     *
     * @return those that a worker holds
     */
    public long running() {
        return numbers[2];
    }

    /**
     * The entries that were given up.
     *
     * @return their total
     */
    public long givenUp() {
        return numbers[3];
    }

    /**
     * The unrecorded items.
     *
     * @return those that are done, and wait for room in the filter
     */
    public long unrecorded() {
        return numbers[4];
    }

    /**
     * The age of the backlog.
     *
     * @return how long the oldest waiting entry has been due; under HOTTEST, the coldest
     */
    public Duration oldest() {
        return Duration.ofMillis(numbers[5]);
    }

    /**
     * The offers that were accepted.
     *
     * @return the total of those that made an entry, or found one
     */
    public long offered() {
        return numbers[6];
    }

    /**
     * The offers that were refused.
     *
     * @return the total of those that found the queue full
     */
    public long refused() {
        return numbers[7];
    }

    /**
     * The entries that were dropped.
     *
     * @return the total of those that made way for hotter ones
     */
    public long dropped() {
        return numbers[8];
    }

    /**
     * The tasks that were done.
     *
     * @return their total
     */
    public long done() {
        return numbers[9];
    }

    /**
     * The attempts that failed.
     *
     * @return their total
     */
    public long failed() {
        return numbers[10];
    }

    /**
     * How long nobody has worked on the queue.
     *
     * @return the time since a worker last asked for a task, or else since the queue was made
     */
    public Duration idle() {
        return Duration.ofMillis(numbers[11]);
    }

    /**
     * The size of the queue.
     *
     * @return the bytes of Redis's memory, or of disk; 0 if unknown
     */
    public long bytes() {
        return numbers[12];
    }

    @Override
    public String toString() {
        return "QueueInfo[waiting=" + waiting() + ", delayed=" + delayed() + ", running="
                + running() + ", unrecorded=" + unrecorded() + ", oldest=" + oldest() + ", offered="
                + offered() + ", refused=" + refused() + ", dropped=" + dropped() + ", done="
                + done() + ", failed=" + failed() + ", givenUp=" + givenUp() + ", idle=" + idle()
                + ", bytes=" + bytes() + "]";
    }
}
