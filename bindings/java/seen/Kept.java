package seen;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * Keeps what failed adds have recorded, for the next add of each item. The store says "new" only
 * once. If that answer did not reach the caller, a second add would be told "seen", and nobody
 * would fetch the item.
 */
final class Kept {
    private static final long MAX_BYTES = 32 << 20; // beyond what the latest call left
    private static final int ENTRY_BYTES = 160; // what an entry takes beside its item

    /** An item that an add won, or may have won if its reply was lost. */
    static final class Entry {
        final boolean certain;
        private final ByteBuffer item;
        private final long madeAt = System.nanoTime();
        private boolean givenToAdd;

        Entry(byte[] item, boolean certain) {
            this.item = ByteBuffer.wrap(item);
            this.certain = certain;
        }
    }

    private final Log log;
    private final Map<ByteBuffer, Entry> entries = new LinkedHashMap<>();
    private volatile long bytes;
    private boolean closed;

    Kept(Log log) {
        this.log = log;
    }

    boolean isEmpty() {
        return bytes == 0;
    }

    void keep(Collection<Entry> fresh) {
        List<Entry> dropped = new ArrayList<>();
        synchronized (this) {
            while (bytes > MAX_BYTES) {
                dropped.add(remove(entries.values().iterator().next()));
            }
            if (closed) {
                dropped.addAll(fresh);
            } else {
                fresh.forEach(this::put);
                Background.atExit(this, this::close);
            }
        }
        warn(dropped);
    }

    private void put(Entry entry) {
        Entry earlier = entries.get(entry.item);
        if (earlier == null || entry.certain) {
            entries.put(entry.item, entry);
            bytes += earlier == null ? entry.item.capacity() + ENTRY_BYTES : 0;
        }
    }

    private Entry remove(Entry entry) {
        entries.remove(entry.item);
        bytes -= entry.item.capacity() + ENTRY_BYTES;
        if (bytes == 0) {
            Background.cancel(this);
        }
        return entry;
    }

    synchronized boolean has(byte[] item) {
        return entries.containsKey(ByteBuffer.wrap(item));
    }

    /** Null if the item is not kept. */
    synchronized Entry giveToAdd(byte[] item) {
        Entry entry = entries.get(ByteBuffer.wrap(item));
        if (entry != null) {
            remove(entry).givenToAdd = true;
        }
        return entry;
    }

    /** False if a later add has had the win. */
    synchronized boolean giveToException(Entry entry) {
        if (entries.get(entry.item) == entry) {
            remove(entry);
        }
        return !entry.givenToAdd;
    }

    /**
     * Whoever next adds a forgotten item wins it in the store. An entry from after the forget began
     * may be of such an add, so it stays.
     */
    synchronized void dropForgotten(byte[] item, long beganAt) {
        Entry entry = entries.get(ByteBuffer.wrap(item));
        if (entry != null && entry.madeAt - beganAt < 0) {
            remove(entry);
        }
    }

    private synchronized List<Entry> removeAll() {
        List<Entry> all = new ArrayList<>(entries.values());
        all.forEach(this::remove);
        closed = true;
        return all;
    }

    void close() {
        warn(removeAll());
    }

    private void warn(List<Entry> unclaimed) {
        unclaimed.forEach(entry -> log.warn(" %s recorded %s as new, for an add that failed",
                entry.certain ? "has" : "may have", Log.quote(entry.item.array())));
    }
}
