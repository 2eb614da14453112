package seen;

import java.time.Duration;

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

    private int flags;
    private long capacity;
    private double errorRate;
    private int type;
    private long windowMs;
    private long maxSize;
    private int timeoutMs;
    private long waitReplicas;
    private byte[] password;
    private byte[] fallback;

    /** The defaults: a filter that exists, as it is. */
    public Options() {
    }

    long open(byte[] address) {
        return Native.open(address, flags, capacity, errorRate, windowMs, maxSize, type, timeoutMs,
                waitReplicas, password, fallback);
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
     * Sets how much it holds. With none, it starts at a million and grows.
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
     * Has it add layers past its capacity.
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
     * In Redis, has each open filter keep all the bits, outside the heap, so that a repeat needs no
     * round trip.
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
