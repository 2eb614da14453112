package seen;

/**
 * Stands in for the Java class of this name that keeps a bitmap in Redis, so that only its
 * construction changes. Threads may share it.
 *
 * <pre>{@code
 * new RedisBloomFilter("redis://:password@host?layout=java#redis:bloom:filter") // the old key
 * new RedisBloomFilter("redis://:password@host#crawl") // a filter of seen's own
 * }</pre>
 *
 * <p>In an outage it waits for the store, and then throws. To answer "seen" instead, as the old
 * class does, construct it with {@code new Options().onError(OnError.SEEN)}.
 */
public final class RedisBloomFilter implements AutoCloseable {
    private final Filter filter;

    /**
     * Opens a filter or a key that exists.
     *
     * @param address its address
     */
    public RedisBloomFilter(String address) {
        this(address, new Options());
    }

    /**
     * Opens a filter, perhaps with the old key as its fallback.
     *
     * @param address its address
     * @param options how
     */
    public RedisBloomFilter(String address, Options options) {
        filter = Filter.open(address, options);
    }

    /**
     * Records a value.
     *
     * @param value the value
     * @return true if it is new. Unlike a call of {@link #contains} before, that has one winner
     */
    public boolean add(String value) {
        return filter.add(value);
    }

    /**
     * Asks about a value.
     *
     * @param value the value, or null, which has never been seen
     * @return true if it has been seen, or is a false positive
     */
    public boolean contains(String value) {
        return value != null && filter.contains(value);
    }

    /** Frees the connections, as the garbage collector otherwise does. */
    @Override
    public void close() {
        filter.close();
    }
}
