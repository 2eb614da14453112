package seen;

import java.util.ArrayList;
import java.util.Collection;
import java.util.List;

/**
 * A choice of the queue's entries, from {@link Filter#entries}. Only {@link #list}, {@link #retry}
 * and {@link #remove} ask the store. Workers carry on meanwhile, so an entry that changes its state
 * may be missed, or be met twice.
 *
 * <pre>{@code
 * crawl.entries(QueueEntry.State.GIVEN_UP).list(100);
 * crawl.entries().of(List.of(infohash)).retry();
 * }</pre>
 */
public final class QueueEntries {
    private static final int ANY_STATE = 31;
    private static final int GIVEN_UP = 1 << QueueEntry.State.GIVEN_UP.ordinal();

    private final Handle handle;
    /** A bit for each state, or 0 if none was named. */
    private final int states;
    /** These two are those of a Packed, or null if the choice does not go by items. */
    private final byte[] items;
    private final long[] offsets;

    QueueEntries(Handle handle, int states, Packed chosen) {
        this.handle = handle;
        this.states = states;
        items = chosen == null ? null : chosen.bytes;
        offsets = chosen == null ? null : chosen.offsets;
    }

    /**
     * Chooses by item too.
     *
     * @param chosen the items, in place of any that were given before
     * @return the choice of their entries, in the same states
     */
    public QueueEntries of(Collection<String> chosen) {
        return new QueueEntries(handle, states, Packed.of(chosen));
    }

    /**
     * As {@link #of(Collection)}.
     *
     * @param chosen the items
     * @return the choice of their entries
     */
    public QueueEntries of(byte[][] chosen) {
        return new QueueEntries(handle, states, Packed.of(chosen));
    }

    /**
     * Reads the entries state by state, and the waiting in the order of their turns.
     *
     * @param limit how many at most, since the list is in memory
     * @return the entries
     */
    public List<QueueEntry> list(int limit) {
        Amounts.positive("limit", limit);
        List<QueueEntry> entries = new ArrayList<>();
        for (Object parts : new Call(handle).query(
            filter -> Native.listEntries(filter, stateBits(), items, offsets, limit), null)) {
            entries.add(new QueueEntry((Object[]) parts));
        }
        return entries;
    }

    /**
     * Makes the delayed and the given-up entries among these due now. A given-up entry gets all its
     * attempts again. If the choice names no states and no items, it ends no delay.
     *
     * @return their number
     */
    public long retry() {
        return change(states == 0 && offsets == null ? GIVEN_UP : stateBits(), false);
    }

    /**
     * Deletes the entries without recording their items. The choice must name states or items.
     *
     * @return their number
     */
    public long remove() {
        if (states == 0 && offsets == null) {
            throw new IllegalArgumentException(
                    "give the items or the states to remove, or call emptyQueue");
        }
        return change(stateBits(), true);
    }

    private int stateBits() {
        return states == 0 ? ANY_STATE : states;
    }

    /** The result counts the entries that failed tries have changed too. */
    private long change(int bits, boolean remove) {
        long[] total = new long[1];
        new Call(handle).query(filter -> {
            long[] count = new long[1];
            try {
                Native.changeEntries(filter, bits, items, offsets, remove, count);
            } finally {
                total[0] += count[0];
            }
            return null;
        }, null);
        return total[0];
    }
}
