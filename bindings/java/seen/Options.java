package seen;

import java.time.Duration;
import java.util.Objects;

/**
 * How to open a filter. Each method changes these options. Those from {@link #capacity} to {@link
 * #mirrored} are stored with a new filter, and any that is set must match an existing one.
 */
public final class Options {
    private static final int CREATE = 1;
    private static final int READ_ONLY = 2;
    private static final int GROW = 4;
    private static final int FAIL_FAST = 8;
    private static final int MIRRORED = 16;
    private static final int PROMOTE = 32;

    private static final long TIMEOUT_MS = 10_000; // the library's default
    // At their default settings, Sentinel takes over 30 s to fail over, and a Cluster over 15 s.
    private static final long RETRY_FOR_MS = 120_000;
    private static final long RENEW_FOR_MS = 3_600_000;

    private int flags;
    private long capacity;
    private double errorRate;
    private int type;
    private long windowMs;
    private long maxSize;
    private int timeoutMs;
    private Long retryForMs;
    private OnError onError = OnError.FAIL;
    private long renewForMs = RENEW_FOR_MS;
    private long waitReplicas;
    private byte[] password;
    private byte[] fallback;

    /** The defaults: a filter that exists, as it is. */
    public Options() {
    }

    Options copy() {
        Options copy = new Options();
        copy.flags = flags;
        copy.capacity = capacity;
        copy.errorRate = errorRate;
        copy.type = type;
        copy.windowMs = windowMs;
        copy.maxSize = maxSize;
        copy.timeoutMs = timeoutMs;
        copy.retryForMs = retryForMs;
        copy.onError = onError;
        copy.renewForMs = renewForMs;
        copy.waitReplicas = waitReplicas;
        copy.password = password;
        copy.fallback = fallback;
        return copy;
    }

    Policy policy() {
        long byDefault = onError == OnError.FAIL && (flags & FAIL_FAST) == 0 ? RETRY_FOR_MS : 0;
        return new Policy(timeoutMs != 0 ? timeoutMs : TIMEOUT_MS,
                retryForMs != null ? retryForMs : byDefault, retryForMs != null, onError,
                renewForMs);
    }

    long open(byte[] address, int[] masters) {
        // Short tries keep a wait interruptible, and let the other masters' items through.
        boolean outlastsOutages = policy().retryForNs > 0 || onError != OnError.FAIL;
        return Native.open(address, flags | (outlastsOutages ? FAIL_FAST : 0), capacity, errorRate,
                windowMs, maxSize, type, timeoutMs, waitReplicas, password, fallback, masters);
    }

    /**
     * Creates the filter if it is missing. Leave this out in workers, so that a loss is an error.
     *
     * @return these options
     */
    public Options create() {
        flags |= CREATE;
        return this;
    }

    /**
     * Only checks and inspects, which needs no permission to write.
     *
     * @return these options
     */
    public Options readOnly() {
        flags |= READ_ONLY;
        return this;
    }

    /**
     * Sets the items to expect, past which it grows. With none, it starts at a million.
     *
     * @param items up to 10^12
     * @return these options
     */
    public Options capacity(long items) {
        capacity = Amounts.positive("capacity", items);
        return this;
    }

    /**
     * Sets the share of new items that are taken for seen.
     *
     * @param rate 0.5 to 10^-9; by default 0.0001
     * @return these options
     */
    public Options errorRate(double rate) {
        if (!(rate > 0)) {
            throw new IllegalArgumentException("the error rate must be positive, not " + rate);
        }
        errorRate = rate;
        return this;
    }

    /**
     * Sets what its items are.
     *
     * @param kind by default text
     * @return these options
     */
    public Options type(Type kind) {
        type = kind.ordinal() + 1;
        return this;
    }

    /**
     * Has it expect to grow far past its capacity.
     *
     * @return these options
     */
    public Options grow() {
        flags |= GROW;
        return this;
    }

    /**
     * Has it forget.
     *
     * @param window an item is new again after 1 to 1.5 of these
     * @return these options
     */
    public Options window(Duration window) {
        windowMs = Amounts.millis("window", window);
        return this;
    }

    /**
     * Bounds its growth.
     *
     * @param bytes the size that it may reach
     * @return these options
     */
    public Options maxSize(long bytes) {
        maxSize = Amounts.positive("size", bytes);
        return this;
    }

    /**
     * Keeps fingerprints, with a copy in each open filter, outside the heap. A repeat then needs no
     * round trip, the filter takes memory only as it fills, and items can be forgotten.
     *
     * @return these options
     */
    public Options mirrored() {
        flags |= MIRRORED;
        return this;
    }

    /**
     * Sets the longest wait for a lock, or for a server's next answer.
     *
     * @param timeout by default 10 seconds
     * @return these options
     */
    public Options timeout(Duration timeout) {
        timeoutMs = (int) Math.min(Amounts.millis("timeout", timeout), Integer.MAX_VALUE);
        return this;
    }

    /**
     * Sets how long a call goes on trying after a time-out. A time that is set here applies to
     * opening too.
     *
     * @param time by default two minutes once the store has been reached, or zero with {@link
     *     #onError} or {@link #failFast}
     * @return these options
     */
    public Options retryFor(Duration time) {
        retryForMs = Amounts.millisOrZero("time to retry", time);
        return this;
    }

    /**
     * Sets what an item counts as once a call has stopped trying.
     *
     * @param policy by default {@link OnError#FAIL}
     * @return these options
     */
    public Options onError(OnError policy) {
        onError = Objects.requireNonNull(policy);
        return this;
    }

    /**
     * Bounds how long a {@link Lease} or a {@link Task} renews itself, so that work that hangs does
     * not hold its item for ever.
     *
     * @param time by default an hour; zero for no renewal
     * @return these options
     */
    public Options renewFor(Duration time) {
        renewForMs = Amounts.millisOrZero("time to renew", time);
        return this;
    }

    /**
     * Acknowledges an add only once Redis replicas have it.
     *
     * @param replicas how many
     * @return these options
     */
    public Options waitReplicas(int replicas) {
        waitReplicas = replicas == 0 ? 0 : Amounts.positive("replicas", replicas);
        return this;
    }

    /**
     * The same for every replica that is known to be up, and at least one.
     *
     * @return these options
     */
    public Options waitAllReplicas() {
        waitReplicas = -1;
        return this;
    }

    /**
     * Does not wait again for a server that has timed out.
     *
     * @return these options
     */
    public Options failFast() {
        flags |= FAIL_FAST;
        return this;
    }

    /**
     * Sets the password, for a URL with none.
     *
     * @param secret by default the variable SEEN_PASSWORD
     * @return these options
     */
    public Options password(String secret) {
        password = Packed.terminated(secret);
        return this;
    }

    /**
     * Counts the items of an older filter as seen.
     *
     * @param address that of the older filter
     * @return these options
     */
    public Options fallback(String address) {
        fallback = Packed.terminated(address);
        return this;
    }

    /**
     * Records in this filter too what is found in the fallback.
     *
     * @return these options
     */
    public Options promote() {
        flags |= PROMOTE;
        return this;
    }
}
