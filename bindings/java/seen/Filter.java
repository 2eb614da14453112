package seen;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.function.LongFunction;

/**
 * An open filter, which any number of threads may share.
 *
 * <pre>{@code
 * try (Filter crawl = Filter.open("redis://host#crawl")) {
 *     if (crawl.add(infohash)) {
 *         // no other worker was told "new"
 *     }
 * }
 * }</pre>
 *
 * <p>An item is bytes, or a string, which stands for its UTF-8. A call waits out an outage, and
 * throws {@link SeenException} if it fails all the same. An interrupt ends the wait in that way,
 * and leaves the thread interrupted. An outage, a rollback of the store, or a filter that is over
 * its capacity, is a warning of the {@link System.Logger} "seen".
 */
public final class Filter implements AutoCloseable {
    private final Handle handle;

    private Filter(Handle handle) {
        this.handle = handle;
    }

    /**
     * Opens a filter that exists.
     *
     * @param address a path, or a Redis URL such as {@code redis://host#crawl}
     * @return the filter, to be closed
     */
    public static Filter open(String address) {
        return open(address, new Options());
    }

    /**
     * Opens a filter, or creates it.
     *
     * @param address a path, {@code :memory:} or a Redis URL
     * @param options how
     * @return the filter, to be closed
     */
    public static Filter open(String address, Options options) {
        Handle handle = new Handle(address, options);
        Call opening = new Call(handle);
        opening.waits = handle.policy.retryAtStart;
        opening.query(filter -> true, true);
        return new Filter(handle);
    }

    private boolean[] ask(int verb, Packed items) {
        return handle.ask(new Batch(verb, items));
    }

    /**
     * Records an item. If the store's reply is lost and the truth cannot be known, the item counts
     * as new, with a warning.
     *
     * @param item the item
     * @return true if it is new, which only one of all the workers is told
     */
    public boolean add(String item) {
        return add(Packed.utf8(item));
    }

    /**
     * As {@link #add(String)}.
     *
     * @param item the item
     * @return true if it is new
     */
    public boolean add(byte[] item) {
        return ask(Native.ADD, Packed.of(item))[0];
    }

    /**
     * Records each item in turn, in one batch.
     *
     * @param items the items
     * @return for each, true if it is new
     */
    public boolean[] addMany(Collection<String> items) {
        return ask(Native.ADD, Packed.of(items));
    }

    /**
     * As {@link #addMany(Collection)}.
     *
     * @param items the items
     * @return for each, true if it is new
     */
    public boolean[] addMany(byte[][] items) {
        return ask(Native.ADD, Packed.of(items));
    }

    /**
     * Asks about an item, and records nothing.
     *
     * @param item the item
     * @return true if it has been seen, or is a false positive
     */
    public boolean contains(String item) {
        return contains(Packed.utf8(item));
    }

    /**
     * As {@link #contains(String)}.
     *
     * @param item the item
     * @return true if it has been seen
     */
    public boolean contains(byte[] item) {
        return ask(Native.CHECK, Packed.of(item))[0];
    }

    /**
     * Asks about items in one batch.
     *
     * @param items the items
     * @return for each, true if it has been seen
     */
    public boolean[] containsMany(Collection<String> items) {
        return ask(Native.CHECK, Packed.of(items));
    }

    /**
     * As {@link #containsMany(Collection)}.
     *
     * @param items the items
     * @return for each, true if it has been seen
     */
    public boolean[] containsMany(byte[][] items) {
        return ask(Native.CHECK, Packed.of(items));
    }

    /**
     * Makes an item new again for every worker, which takes 100 ms. Only a mirrored filter can
     * forget, and not an item that its fallback or its Bloom base has. Another item with the same
     * fingerprint is forgotten too, about as often as a false positive.
     *
     * @param item the item
     * @return true if it had been seen
     */
    public boolean forget(String item) {
        return forget(Packed.utf8(item));
    }

    /**
     * As {@link #forget(String)}.
     *
     * @param item the item
     * @return true if it had been seen
     */
    public boolean forget(byte[] item) {
        return ask(Native.FORGET, Packed.of(item))[0];
    }

    /**
     * Forgets items in one batch and one wait. If some cannot be forgotten, it forgets the others
     * and throws, and {@link SeenException#answers} has null for those that stay seen.
     *
     * @param items the items
     * @return for each, true if it had been seen
     */
    public boolean[] forgetMany(Collection<String> items) {
        return ask(Native.FORGET, Packed.of(items));
    }

    /**
     * As {@link #forgetMany(Collection)}.
     *
     * @param items the items
     * @return for each, true if it had been seen
     */
    public boolean[] forgetMany(byte[][] items) {
        return ask(Native.FORGET, Packed.of(items));
    }

    /**
     * Leases an unseen item, so that it is recorded only if the work on it succeeds.
     *
     * @param item the item
     * @param lease how long no one else can claim it after its last renewal
     * @param cooldown the same once it is released, which may be zero
     * @return the outcome, to be closed
     */
    public Lease claim(String item, Duration lease, Duration cooldown) {
        return claim(Packed.utf8(item), lease, cooldown);
    }

    /**
     * As {@link #claim(String, Duration, Duration)}.
     *
     * @param item the item
     * @param lease how long no one else can claim it
     * @param cooldown the same once it is released
     * @return the outcome, to be closed
     */
    public Lease claim(byte[] item, Duration lease, Duration cooldown) {
        return new Lease(handle, item.clone(), Amounts.millis("lease", lease),
                Amounts.millisOrZero("cooldown", cooldown));
    }

    /**
     * Stores a policy with the queue, for every worker from its next call.
     *
     * @param policy the order, bound, attempts, back-off and lease; what it does not set stays
     * @throws IllegalArgumentException if it has a priority, a delay or force
     */
    public void setQueuePolicy(Terms policy) {
        if (!policy.isOnlyPolicy()) {
            throw new IllegalArgumentException(
                    "a policy has no priority, delay or force: give those to each offer");
        }
        long[] values = policy.values;
        query(filter -> {
            Native.setQueuePolicy(filter, values);
            return null;
        }, null);
    }

    /**
     * Reads the queue's policy.
     *
     * @return what is stored now
     */
    public QueuePolicy queuePolicy() {
        return query(filter -> {
            Native.inspectQueue(filter); // the handle knows only the policy of its last call
            return new QueuePolicy(Native.getQueuePolicy(filter));
        }, null);
    }

    /**
     * Queues an unseen item. Its entry keeps its last four distinct payloads, or fewer if they are
     * very large. It never waits for room: if the queue is full and its order is OLDEST, a new
     * entry throws FULL.
     *
     * @param item the item, of up to 256 KiB
     * @param payload up to 256 KiB, such as a peer's address; null for the item itself
     * @param terms of which the priority, the delay, the force and the bound count here
     * @return true if it had no entry, and has not been seen
     */
    public boolean offer(String item, String payload, Terms terms) {
        return offer(Packed.utf8(item), payload == null ? null : Packed.utf8(payload), terms);
    }

    /**
     * As {@link #offer(String, String, Terms)}.
     *
     * @param item the item
     * @param payload or null
     * @param terms the terms
     * @return true for a new entry
     */
    public boolean offer(byte[] item, byte[] payload, Terms terms) {
        return offer(Packed.of(item), payload == null ? null : Packed.of(payload), terms)[0];
    }

    private boolean[] offer(Packed items, Packed payloads, Terms terms) {
        if (payloads != null && payloads.size() != items.size()) {
            throw new IllegalArgumentException("each item needs one payload");
        }
        Batch batch = new Batch(Native.OFFER, items);
        batch.payloads = payloads;
        batch.terms = Objects.requireNonNull(terms);
        return handle.ask(batch);
    }

    /**
     * Offers each item in turn, in one batch.
     *
     * @param items the items
     * @param payloads one for each, or null
     * @param terms the terms
     * @return for each, true for a new entry
     */
    public boolean[] offerMany(List<String> items, List<String> payloads, Terms terms) {
        return offer(Packed.of(items), payloads == null ? null : Packed.of(payloads), terms);
    }

    /**
     * As {@link #offerMany(List, List, Terms)}.
     *
     * @param items the items
     * @param payloads one for each, or null
     * @param terms the terms
     * @return for each, true for a new entry
     */
    public boolean[] offerMany(byte[][] items, byte[][] payloads, Terms terms) {
        return offer(Packed.of(items), payloads == null ? null : Packed.of(payloads), terms);
    }

    /**
     * Takes entries of the queue that are due, and never waits for one. An entry whose workers keep
     * dying runs alone, so a process may get nothing until it has ended the tasks that it holds.
     *
     * @param most how many at most
     * @param terms for these tasks
     * @return the tasks, each to be ended
     */
    public List<Task> take(int most, Terms terms) {
        if (most < 0) {
            throw new IllegalArgumentException("cannot take " + most + " tasks");
        }
        Terms own = terms.forTasks();
        Object[] parts = query(filter -> {
            handle.watchTakes(filter);
            return Native.take(filter, most, own.values);
        }, new Object[0]);
        List<Task> tasks = new ArrayList<>();
        for (int i = 0; i < parts.length; i += 3) {
            tasks.add(new Task(handle, own, (byte[]) parts[i], (byte[]) parts[i + 1],
                    (long[]) parts[i + 2]));
        }
        return tasks;
    }

    /**
     * Takes one task after another, and waits while none is due. It ends once the thread is
     * interrupted, and leaves it so.
     *
     * @param terms for these tasks
     * @return the tasks
     */
    public Iterable<Task> tasks(Terms terms) {
        return () -> new Taker(this, terms, false);
    }

    /**
     * As {@link #tasks}, but it also ends once no entry is waiting, delayed or running, on any
     * host.
     *
     * @param terms for these tasks
     * @return the tasks
     */
    public Iterable<Task> drain(Terms terms) {
        return () -> new Taker(this, terms, true);
    }

    /**
     * Chooses entries of the queue, to list, retry or remove.
     *
     * @param states the states that they may be in; with none, any
     * @return the choice
     */
    public QueueEntries entries(QueueEntry.State... states) {
        int bits = 0;
        for (QueueEntry.State state : states) {
            bits |= 1 << state.ordinal();
        }
        return new QueueEntries(handle, bits, null);
    }

    /**
     * Removes every entry of the queue but the unrecorded, whose work is done.
     *
     * @return their number
     */
    public long emptyQueue() {
        return entries(QueueEntry.State.WAITING, QueueEntry.State.DELAYED, QueueEntry.State.RUNNING,
                QueueEntry.State.GIVEN_UP).remove();
    }

    /**
     * Describes the filter. It reads only headers.
     *
     * @return its parameters and counts
     */
    public Info info() {
        return new Info(query(filter -> Native.inspect(filter, Native.DETAIL_COUNTS), null));
    }

    /**
     * Describes the filter's queue.
     *
     * @return its counts and totals
     */
    public QueueInfo queueInfo() {
        return new QueueInfo(query(Native::inspectQueue, null));
    }

    boolean isDrained() {
        return query(filter -> {
            QueueInfo queue = new QueueInfo(Native.inspectQueue(filter));
            return queue.waiting() + queue.delayed() + queue.running() == 0;
        }, false);
    }

    private <T> T query(LongFunction<T> work, T guess) {
        return new Call(handle).query(work, guess);
    }

    /**
     * Waits for the tries under way, and frees the connections and the mirror. Calls that are
     * waiting for the store throw. Every answered add is already in the store.
     */
    @Override
    public void close() {
        handle.close();
    }

    /**
     * Names the filter.
     *
     * @return its address, without any password
     */
    @Override
    public String toString() {
        return handle.log.name;
    }
}
