package seen;

import java.time.Duration;

/** How the queue treats an entry. Workers may differ in these. Each method gives a changed copy. */
public final class Terms {
    /** Five attempts, a back-off of a minute, leases of five minutes and a million entries. */
    public static final Terms DEFAULT = new Terms(new long[] {0, 0, 300_000, 0});

    /** As seen_terms, where 0 is the library's default. */
    final long[] values;

    private Terms(long[] values) {
        this.values = values;
    }

    long leaseMs() {
        return values[2];
    }

    private Terms with(int field, long value) {
        long[] changed = values.clone();
        changed[field] = value;
        return new Terms(changed);
    }

    /**
     * Sets when an entry is given up.
     *
     * @param attempts up to 10,000
     * @return the changed terms
     */
    public Terms attempts(int attempts) {
        return with(0, Amounts.positive("attempts", attempts));
    }

    /**
     * Sets the wait after the first failure, which then doubles.
     *
     * @param backoff the wait
     * @return the changed terms
     */
    public Terms backoff(Duration backoff) {
        return with(1, backoff.isZero() ? 1 : Amounts.millis("back-off", backoff));
    }

    /**
     * Sets when a task that is no longer renewed has failed, as after its worker has died.
     *
     * @param lease the time from its last renewal
     * @return the changed terms
     */
    public Terms lease(Duration lease) {
        return with(2, Amounts.millis("lease", lease));
    }

    /**
     * Sets the bound past which an offer fails.
     *
     * @param entries how many the queue may hold
     * @return the changed terms
     */
    public Terms maxWaiting(long entries) {
        return with(3, Amounts.positive("bound on entries", entries));
    }
}
