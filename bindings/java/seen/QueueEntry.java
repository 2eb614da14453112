package seen;

import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;

/** An item in the queue, as {@link QueueEntries#list} found it. */
public final class QueueEntry {
    /** The states that {@link QueueInfo} counts. */
    public enum State {
        // In the order of their bits in seen.h.
        /** It is due. */
        WAITING,
        /** It is backing off, or was offered with a delay. */
        DELAYED,
        /** A worker holds it. */
        RUNNING,
        /** It gets no further attempt. */
        GIVEN_UP,
        /** It is done, and waits for room in the filter. */
        UNRECORDED
    }

    private final long[] numbers;
    private final byte[] item;
    private final String reason;
    private final byte[][] payloads;

    /** In the order of new_entry, in native.c. */
    QueueEntry(Object[] parts) {
        numbers = (long[]) parts[0];
        item = (byte[]) parts[1];
        reason = new String((byte[]) parts[2], StandardCharsets.UTF_8);
        payloads = Arrays.copyOfRange(parts, 3, parts.length, byte[][].class);
    }

    /**
     * The item.
     *
     * @return its bytes
     */
    public byte[] item() {
        return item.clone();
    }

    /**
     * The state.
     *
     * @return the one that the entry was in when it was listed
     */
    public State state() {
        return State.values()[Long.numberOfTrailingZeros(numbers[1])];
    }

    /**
     * The attempts.
     *
     * @return how many it has had, with the one that is running
     */
    public int attempts() {
        return (int) numbers[2];
    }

    /**
     * The sightings of the item.
     *
     * @return how often it has been offered
     */
    public long sightings() {
        return numbers[3];
    }

    /**
     * The priority.
     *
     * @return the highest that the item was offered with
     */
    public int priority() {
        return (int) numbers[4];
    }

    /**
     * The time that goes with the state.
     *
     * @return when the entry is due, its lease ends, or it was given up or done
     */
    public Instant time() {
        return Instant.ofEpochMilli(numbers[0]);
    }

    /**
     * The payloads.
     *
     * @return up to four, of which the newest comes first
     */
    public List<byte[]> payloads() {
        return Arrays.stream(payloads).map(byte[]::clone).collect(Collectors.toList());
    }

    /**
     * The reason of the last failure.
     *
     * @return the text, with U+FFFD for bytes that are not UTF-8; empty if there is none
     */
    public String reason() {
        return reason;
    }

    @Override
    public String toString() {
        return "QueueEntry[item=" + Log.quote(item) + ", state=" + state() + ", attempts="
                + attempts() + ", sightings=" + sightings() + ", priority=" + priority() + ", time="
                + time() + ", payloads="
                + Arrays.stream(payloads).map(Log::quote).collect(Collectors.toList()) + ", reason="
                + Log.quote(reason.getBytes(StandardCharsets.UTF_8)) + "]";
    }
}
