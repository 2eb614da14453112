package seen;

import java.time.Duration;

/** How many entries a queue has of each kind. */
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
     * @return those that are backing off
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
     * @return how many, since the last clear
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
     * @return how long the first of the waiting has been due
     */
    public Duration oldest() {
        return Duration.ofMillis(numbers[5]);
    }
}
