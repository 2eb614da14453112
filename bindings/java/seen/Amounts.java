package seen;

import java.time.Duration;
import java.util.concurrent.TimeUnit;

/** Checks numbers for the library, which takes 0 for its default and has its own upper limits. */
final class Amounts {
    private static final Duration FAR_TOO_LONG = Duration.ofDays(1_000_000);

    private Amounts() {
    }

    static long positive(String name, long value) {
        if (value <= 0) {
            throw new IllegalArgumentException("the " + name + " must be positive, not " + value);
        }
        return value;
    }

    static long millisOrZero(String name, Duration time) {
        return time.isZero() ? 0 : millis(name, time);
    }

    /** Bounded, so that a sum with System.nanoTime can still be compared by subtraction. */
    static long nanos(long millis) {
        return Math.min(TimeUnit.MILLISECONDS.toNanos(millis), Long.MAX_VALUE / 2);
    }

    static long millis(String name, Duration time) {
        if (time.isNegative() || time.isZero()) {
            throw new IllegalArgumentException("the " + name + " must be positive, not " + time);
        }
        return Math.max(1, (time.compareTo(FAR_TOO_LONG) < 0 ? time : FAR_TOO_LONG).toMillis());
    }
}
