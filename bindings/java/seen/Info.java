package seen;

import java.time.Duration;

/** A filter's parameters and size. */
public final class Info {
    private static final int GROWS = 1;
    private static final int OVER_CAPACITY = 4;
    private static final int MIRRORED = 16;
    private static final int SETTLES = 32;

    private final long[] numbers;

    /** In the order of inspect, in native.c. */
    Info(long[] numbers) {
        this.numbers = numbers;
    }

    /**
     * The type.
     *
     * @return what its items are
     */
    public Type type() {
        return numbers[1] == 2 ? Type.INFOHASH : Type.TEXT;
    }

    /**
     * The capacity.
     *
     * @return the items that it was made for
     */
    public long capacity() {
        return numbers[2];
    }

    /**
     * The error rate.
     *
     * @return the one that it was made for; NaN where RedisBloom does not tell
     */
    public double errorRate() {
        return Double.longBitsToDouble(numbers[3]);
    }

    /**
     * The window.
     *
     * @return zero if it never forgets
     */
    public Duration window() {
        return Duration.ofMillis(numbers[4]);
    }

    /**
     * The bound on growth.
     *
     * @return bytes, or 0 for none
     */
    public long maxSize() {
        return numbers[5];
    }

    /**
     * Whether it was made to grow.
     *
     * @return false if it is fixed, and so grows only past its capacity
     */
    public boolean grows() {
        return (numbers[0] & GROWS) != 0;
    }

    /**
     * Whether it is mirrored.
     *
     * @return true if each open filter takes {@link #workerBytes} of memory
     */
    public boolean mirrored() {
        return (numbers[0] & MIRRORED) != 0;
    }

    /**
     * The items that it holds.
     *
     * @return an estimate after a merge, or past the capacity
     */
    public long items() {
        return numbers[6];
    }

    /**
     * Whether it is overfull.
     *
     * @return true if its error rate is higher than it was made for
     */
    public boolean overCapacity() {
        return (numbers[0] & OVER_CAPACITY) != 0;
    }

    /**
     * The size.
     *
     * @return the bytes of all its layers
     */
    public long bytes() {
        return numbers[7];
    }

    /**
     * The size of the log.
     *
     * @return what a mirrored filter takes in its store beside {@link #bytes}; otherwise 0
     */
    public long logBytes() {
        return numbers[12];
    }

    /**
     * The size of the mirror.
     *
     * @return about the memory that each open filter takes if it is mirrored; otherwise 0
     */
    public long workerBytes() {
        return numbers[13];
    }

    /**
     * The layers.
     *
     * @return how many it has
     */
    public int layers() {
        return (int) numbers[8];
    }

    /**
     * The rollbacks.
     *
     * @return how often this open filter has found the store gone back to an older state
     */
    public long rollbacks() {
        return numbers[9];
    }

    /**
     * The repeats.
     *
     * @return the items that the store has answered as seen to this open filter
     */
    public long repeats() {
        return numbers[10];
    }

    /**
     * The repeats that only the fallback knew.
     *
     * @return how many of {@link #repeats} would have been new without the fallback
     */
    public long fallbackRepeats() {
        return numbers[11];
    }

    boolean settles() {
        return (numbers[0] & SETTLES) != 0;
    }
}
