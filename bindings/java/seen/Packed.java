package seen;

import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Collection;

/** Items in one buffer, as the library takes them. */
final class Packed {
    private static final int USUAL_SIZE = 40;
    private static final int MOST_JOINED = 64 << 20;
    private static final int MOST_BYTES = Integer.MAX_VALUE - 8;

    final long[] offsets;
    byte[] bytes;
    private int count;

    private Packed(int items, byte[] room) {
        offsets = new long[items + 1];
        bytes = room;
    }

    private static Packed withRoomFor(int items) {
        return new Packed(items, new byte[(int) Math.min((long) items * USUAL_SIZE, MOST_BYTES)]);
    }

    static Packed of(byte[] item) {
        Packed one = new Packed(1, item);
        one.offsets[1] = item.length;
        return one;
    }

    static Packed of(byte[][] items) {
        Packed all = withRoomFor(items.length);
        for (byte[] item : items) {
            all.append(item);
        }
        return all;
    }

    static Packed of(Collection<String> items) {
        Object[] texts = items.toArray();
        Packed all = ofAscii(texts);
        if (all == null) {
            all = withRoomFor(texts.length);
            for (Object text : texts) {
                all.append(utf8((String) text));
            }
        }
        return all;
    }

    /** Null unless all are ASCII. Encoding them as one string takes far less time. */
    private static Packed ofAscii(Object[] texts) {
        Packed all = new Packed(texts.length, null);
        StringBuilder joined = new StringBuilder(Math.min(texts.length, 1 << 20) * USUAL_SIZE);
        for (Object each : texts) {
            String text = (String) each;
            if (text.length() > MOST_JOINED - joined.length()) {
                return null;
            }
            all.offsets[++all.count] = joined.append(text).length();
        }
        String text = joined.toString();
        all.bytes = text.getBytes(StandardCharsets.UTF_8);
        return text.equals(new String(all.bytes, StandardCharsets.ISO_8859_1)) ? all : null;
    }

    int size() {
        return offsets.length - 1;
    }

    byte[] get(int index) {
        return Arrays.copyOfRange(bytes, (int) offsets[index], (int) offsets[index + 1]);
    }

    Packed part(int[] indexes) {
        return of(Arrays.stream(indexes).mapToObj(this::get).toArray(byte[][]::new));
    }

    private void append(byte[] item) {
        int start = (int) offsets[count];
        long end = (long) start + item.length;
        if (end > MOST_BYTES) {
            throw new IllegalArgumentException("a batch must have less than 2 GiB");
        }
        if (end > bytes.length) {
            bytes = Arrays.copyOf(bytes, (int) Math.min(2 * end, MOST_BYTES));
        }
        System.arraycopy(item, 0, bytes, start, item.length);
        offsets[++count] = end;
    }

    /** getBytes alone makes '?' of half a pair, and so one item of different strings. */
    static byte[] utf8(String text) {
        for (int i = 0; i < text.length(); i++) {
            if (Character.isSurrogate(text.charAt(i))) {
                if (!StandardCharsets.UTF_8.newEncoder().canEncode(text)) {
                    throw new IllegalArgumentException("a string has half a surrogate pair");
                }
                break;
            }
        }
        return text.getBytes(StandardCharsets.UTF_8);
    }

    /** A string for C. */
    static byte[] terminated(String text) {
        if (text.indexOf(0) >= 0) {
            throw new IllegalArgumentException("an address or a password cannot hold a NUL");
        }
        return utf8(text + '\0');
    }
}
