package seen;

/** What a filter's items are. */
public enum Type {
    /** Any bytes. */
    TEXT,
    /** A torrent, as 20 raw bytes, hex, base32, a URN or a magnet link. */
    INFOHASH
}
