package seen;

import java.nio.ByteBuffer;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Set;
import java.util.UUID;

/**
 * Names the owner of each claim. One call renews only leases of one owner, so claims share a name.
 * Two claims of one item never do, so that threads exclude each other as workers do.
 */
final class Owners {
    private static final int OWNER_ITEMS = 4096;

    private final Set<ByteBuffer> items = new HashSet<>(); // claimed under the current name
    private final Map<ByteBuffer, String> abandoned = new LinkedHashMap<>();
    private String current;

    /** The same for every spelling of an infohash. */
    static ByteBuffer key(byte[] item) {
        byte[] infohash = Native.parseInfohash(item);
        return ByteBuffer.wrap(infohash != null ? infohash : item);
    }

    synchronized String assign(ByteBuffer key) {
        if (abandoned.containsKey(key)) {
            return abandoned.remove(key);
        }
        if (current == null || items.contains(key) || items.size() >= OWNER_ITEMS) {
            current = UUID.randomUUID().toString();
            items.clear();
        }
        items.add(key);
        return current;
    }

    synchronized void noteRefused(ByteBuffer key, String owner) {
        if (owner.equals(current)) {
            items.remove(key);
        }
    }

    /** The store may hold a lease that no caller has. The item's next claim takes it over. */
    synchronized void noteAbandoned(ByteBuffer key, String owner) {
        if (abandoned.size() >= OWNER_ITEMS) {
            abandoned.remove(abandoned.keySet().iterator().next());
        }
        abandoned.put(key, owner);
    }
}
