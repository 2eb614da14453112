package seen;

import java.time.Duration;

/**
 * The options of a call on the queue, or the policy to store with it. Each method gives a changed
 * copy. A call goes by the stored policy for whatever its terms do not set.
 */
public final class Terms {
    /** Sets nothing. */
    public static final Terms DEFAULT = new Terms(new long[8]);
    /** For {@link #maxWaiting}: the queue may hold any number of entries. */
    public static final long NO_BOUND = Long.MAX_VALUE;

    static final long NO_BOUND_IN_C = -1;

    // The positions of the numbers, which are those of seen_terms.
    static final int ATTEMPTS = 0;
    static final int BACKOFF = 1;
    static final int LEASE = 2;
    static final int MAX_WAITING = 3;
    static final int ORDER = 4;
    private static final int FLAGS = 5;
    private static final int PRIORITY = 6;
    private static final int DELAY = 7;

    private static final long FORCE = 1;
    private static final long GIVE_UP = 2;
    private static final Duration YEAR = Duration.ofDays(365);

    /** As seen_terms, where 0 leaves a field of the policy to the value that is stored. */
    final long[] values;

    private Terms(long[] values) {
        this.values = values;
    }

    long leaseMs() {
        return values[LEASE];
    }

    /** Leaves out what is meant for offers, since a failure would read that delay as its own. */
    Terms forTasks() {
        return DEFAULT.with(ATTEMPTS, values[ATTEMPTS]).with(BACKOFF, values[BACKOFF])
                .with(LEASE, values[LEASE]);
    }

    /** The time may come from a web server, so none is refused. 0 would mean the back-off. */
    Terms retryingAfter(Duration time) {
        Duration bounded = time.compareTo(YEAR) < 0 ? time : YEAR;
        return with(DELAY, time.isNegative() ? 1 : Math.max(1, bounded.toMillis()));
    }

    boolean isOnlyPolicy() {
        return values[FLAGS] == 0 && values[PRIORITY] == 0 && values[DELAY] == 0;
    }

    Terms givingUp() {
        return with(FLAGS, GIVE_UP);
    }

    private Terms with(int field, long value) {
        long[] changed = values.clone();
        changed[field] = value;
        return new Terms(changed);
    }

    /**
     * Sets when an entry is given up.
     *
     * @param attempts up to 10,000; a new queue has 5
     * @return the changed terms
     */
    public Terms attempts(int attempts) {
        return with(ATTEMPTS, Amounts.positive("attempts", attempts));
    }

    /**
     * Sets the wait after the first failure, which then doubles.
     *
     * @param backoff the wait; a new queue has a minute
     * @return the changed terms
     */
    public Terms backoff(Duration backoff) {
        return with(BACKOFF, backoff.isZero() ? 1 : Amounts.millis("back-off", backoff));
    }

    /**
     * Sets when a task that is no longer renewed is handed out again, as after a worker's death.
     *
     * @param lease the time from its last renewal; a new queue has five minutes
     * @return the changed terms
     */
    public Terms lease(Duration lease) {
        return with(LEASE, Amounts.millis("lease", lease));
    }

    /**
     * Sets when the queue is full.
     *
     * @param entries how many unfinished ones it may hold, or {@link #NO_BOUND}; a new queue has a
     *     million
     * @return the changed terms
     */
    public Terms maxWaiting(long entries) {
        return with(MAX_WAITING, entries == NO_BOUND ? NO_BOUND_IN_C
                : Amounts.positive("bound on entries", entries));
    }

    /**
     * Sets the order of the entries. Only {@link Filter#setQueuePolicy} reads this.
     *
     * @param order the order; a new queue has {@link QueuePolicy.Order#OLDEST}
     * @return the changed terms
     */
    public Terms order(QueuePolicy.Order order) {
        return with(ORDER, order.ordinal() + 1);
    }

    /**
     * Sets the priority of an offer. An entry keeps the highest that it was offered with.
     *
     * @param priority by default 0; higher comes first
     * @return the changed terms
     */
    public Terms priority(int priority) {
        return with(PRIORITY, priority);
    }

    /**
     * Makes an offer's new entry due only after a time.
     *
     * @param delay the time, which may be zero
     * @return the changed terms
     */
    public Terms delay(Duration delay) {
        return with(DELAY, Amounts.millisOrZero("delay", delay));
    }

    /**
     * Makes an offer queue its item even if that is seen, or rests after it was given up.
     *
     * @return the changed terms
     */
    public Terms force() {
        return with(FLAGS, FORCE);
    }
}
