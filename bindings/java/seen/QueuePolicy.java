package seen;

import java.time.Duration;

/** What is stored with a queue, and holds for each call whose {@link Terms} do not differ. */
public final class QueuePolicy {
    /** Which of the entries that are due comes first. */
    public enum Order {
        // In the order of seen_order.
        /** The highest priority, and then the oldest. A full queue refuses new items. */
        OLDEST,
        /**
         * What was offered lately and often. A full queue drops its coldest waiting entry, and an
         * entry that was given up rests for a day.
         */
        HOTTEST
    }

    private final long[] numbers;

    /** In the order of the numbers of a Terms. */
    QueuePolicy(long[] numbers) {
        this.numbers = numbers;
    }

    long leaseMs() {
        return numbers[Terms.LEASE];
    }

    /**
     * The order.
     *
     * @return that of the entries which are due
     */
    public Order order() {
        return Order.values()[(int) numbers[Terms.ORDER] - 1];
    }

    /**
     * The bound.
     *
     * @return how many unfinished entries the queue may hold, or {@link Terms#NO_BOUND}
     */
    public long maxWaiting() {
        return numbers[Terms.MAX_WAITING] == Terms.NO_BOUND_IN_C ? Terms.NO_BOUND
                : numbers[Terms.MAX_WAITING];
    }

    /**
     * The attempts.
     *
     * @return after how many an entry is given up
     */
    public int attempts() {
        return (int) numbers[Terms.ATTEMPTS];
    }

    /**
     * The back-off.
     *
     * @return the wait after the first failure, which then doubles
     */
    public Duration backoff() {
        return Duration.ofMillis(numbers[Terms.BACKOFF]);
    }

    /**
     * The lease.
     *
     * @return the time after which a task that is not renewed is handed out again
     */
    public Duration lease() {
        return Duration.ofMillis(leaseMs());
    }

    @Override
    public String toString() {
        return "QueuePolicy[order=" + order() + ", maxWaiting="
                + (maxWaiting() == Terms.NO_BOUND ? "none" : maxWaiting()) + ", attempts="
                + attempts() + ", backoff=" + backoff() + ", lease=" + lease() + "]";
    }
}
