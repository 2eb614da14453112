package seen;

/** What an item counts as while the store is unavailable, once a call has stopped waiting. */
public enum OnError {
    /** Nothing: the call throws. */
    FAIL,
    /** It counts as seen, so that none is fetched twice. */
    SEEN,
    /** It counts as new, so that none is missed. */
    NEW
}
