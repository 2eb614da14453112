package seen;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;

/** The C library: see native.c, and seen.h for the constants. Texts end with a NUL. */
final class Native {
    static final int ADD = 1;
    static final int CHECK = 2;
    static final int CLAIM = 3;
    static final int RELEASE = 4;
    static final int OFFER = 5;
    static final int EXTEND = 6;
    static final int FAIL = 7;
    static final int PUT_BACK = 8;
    static final int DONE = 9;
    static final int FORGET = 10;

    static final int DETAIL_CACHED = 0;
    static final int DETAIL_COUNTS = 1;

    static final byte SKIPPED = 0;
    static final byte NEW = 1;
    static final byte OLD = 2;
    static final byte INVALID = 3;
    static final byte UNKNOWN = 4;
    static final byte BUSY = 5;
    static final byte YOURS = 6;

    static {
        load();
    }

    private Native() {
    }

    private static void load() {
        String system = System.getProperty("os.name").toLowerCase(Locale.ROOT) + "-"
                + System.getProperty("os.arch");
        try (InputStream library = Native.class.getResourceAsStream(system + ".so")) {
            if (library == null) {
                throw new UnsatisfiedLinkError("this seen.jar was not built for " + system);
            }
            Path file = Files.createTempFile("seen-", ".so");
            try {
                try (OutputStream copy = Files.newOutputStream(file)) {
                    library.transferTo(copy);
                }
                System.load(file.toAbsolutePath().toString());
            } finally {
                Files.delete(file);
            }
        } catch (IOException error) {
            throw new UnsatisfiedLinkError("cannot unpack seen into java.io.tmpdir: " + error);
        }
    }

    static boolean isTrue(int verb, byte answer) {
        return verb == CHECK || verb == FORGET ? answer == OLD : answer == NEW || answer == YOURS;
    }

    /** An item that cannot be forgotten has no answer. */
    static boolean isAnswer(int verb, byte answer) {
        return answer != SKIPPED && answer != INVALID && answer != UNKNOWN
                && !(verb == FORGET && answer == BUSY);
    }

    /** native.c calls this. */
    private static void fail(int status, byte[] message) {
        throw new SeenException(SeenException.Status.values()[status - 1],
                new String(message, StandardCharsets.UTF_8));
    }

    static native long open(byte[] address, int flags, long capacity, double errorRate,
            long windowMs, long maxSize, int type, int timeoutMs, long waitReplicas,
            byte[] password, byte[] fallback, int[] masters);

    static native void close(long filter);

    /** It fills in the answers even if it throws. */
    static native void ask(long filter, int verb, byte[] items, long[] offsets, byte[] payloads,
            long[] payloadOffsets, long[] tokens, long[] terms, byte[] reason, byte[] owner,
            long durationMs, byte[] answers);

    /** For each task: its item, its payload, and its token, attempt, sightings and lease. */
    static native Object[] take(long filter, int most, long[] terms);

    static native void setQueuePolicy(long filter, long[] terms);

    /** The first five numbers of a Terms, as the last call on the queue found them stored. */
    static native long[] getQueuePolicy(long filter);

    /**
     * Looks for a rollback of the queue. Even if it throws, it fills in the handle's totals of
     * rollbacks, repeated offers, lost offers, and entries given up for deaths.
     */
    static native void checkOffers(long filter, long[] totals);

    /** For each entry, the array that the constructor of QueueEntry takes. */
    static native Object[] listEntries(long filter, int states, byte[] items, long[] offsets,
            int limit);

    /** Retries or removes entries. Even if it throws, it puts their number in count[0]. */
    static native void changeEntries(long filter, int states, byte[] items, long[] offsets,
            boolean remove, long[] count);

    static native long[] inspect(long filter, int detail);

    static native long[] inspectQueue(long filter);

    /** Null if the text is no infohash. */
    static native byte[] parseInfohash(byte[] text);

    static native byte[] showAddress(byte[] address);
}
