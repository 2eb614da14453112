package seen;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.IntPredicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;

/** A call on items or tasks. Each try asks about those that still have no answer. */
final class ItemCall extends Call {
    private static final Pattern REFUSAL =
            Pattern.compile("^the item(?: at index (\\d+))?(?= is refused)");

    private final Batch batch;
    private final int verb;
    /** An add whose caller will fetch the items that are new, and not the end of a lease. */
    private final boolean fetches;
    private final byte[] codes;
    /** The items whose write may have run although its reply was lost; null if all went well. */
    private BitSet inDoubt;
    private boolean guessed;
    private long firstTriedAt;

    ItemCall(Handle handle, Batch batch) {
        super(handle);
        this.batch = batch;
        verb = batch.verb;
        fetches = verb == Native.ADD && batch.owner == null;
        codes = new byte[batch.items.size()];
    }

    boolean[] complete() {
        boolean[] results = new boolean[codes.length]; // first, so that no win is lost for memory
        try {
            send(batch, codes);
            if (error != null || !handle.kept.isEmpty()) {
                recover();
            }
        } catch (RuntimeException | Error other) {
            keepWins();
            throw other;
        }
        if (error != null) {
            throw failure();
        }
        for (int i = 0; i < codes.length; i++) {
            results[i] = Native.isTrue(verb, codes[i]);
        }
        return results;
    }

    /** Whether onError gave the answers, and not the store. */
    boolean wasGuessed() {
        return guessed;
    }

    private void send(Batch part, byte[] answers) {
        attempt(filter -> {
            if (verb == Native.OFFER) {
                handle.watchOffers(filter);
            }
            part.send(filter, answers);
            return null;
        });
    }

    private int[] indexes(IntPredicate chosen) {
        return IntStream.range(0, codes.length).filter(chosen).toArray();
    }

    private boolean isOpen(int index) {
        return !Native.isAnswer(verb, codes[index]);
    }

    private boolean isTrue(int index) {
        return Native.isTrue(verb, codes[index]);
    }

    private void recover() {
        inDoubt = new BitSet();
        firstTriedAt = triedAt;
        if (error != null) {
            retry();
        }
        if (isUnavailable()) {
            guess();
        }
        if (!handle.kept.isEmpty() && (fetches || verb == Native.CHECK)) {
            collectKept();
        }
        if (verb == Native.FORGET) {
            for (int i : indexes(this::isTrue)) {
                handle.kept.dropForgotten(batch.items.get(i), firstTriedAt);
            }
        }
        if (!inDoubt.isEmpty()) {
            resolveDoubts();
        }
    }

    private void retry() {
        for (int i : indexes(i -> codes[i] == Native.UNKNOWN)) {
            inDoubt.set(i);
        }
        // A reply that was cut is no outage: the store is there, and can be asked again at once.
        boolean atOnce = !inDoubt.isEmpty() && isUnavailable()
                && System.nanoTime() - triedAt < handle.policy.timeoutNs / 2;
        while (true) {
            // A task's item may be recorded while its entry is still there, so that is repeated.
            int[] open = indexes(i -> isOpen(i) || verb == Native.DONE);
            if (open.length == 0 && isUnavailable()) {
                error = null;
            }
            if (!atOnce && !pause()) {
                return;
            }
            atOnce = false;
            byte[] answers = new byte[open.length];
            try {
                send(batch.part(open), answers);
            } finally {
                merge(open, answers);
            }
        }
    }

    private void merge(int[] asked, byte[] answers) {
        for (int at = 0; at < asked.length; at++) {
            int i = asked[at];
            if (answers[at] == Native.UNKNOWN) {
                inDoubt.set(i);
            }
            if (isOpen(i) && answers[at] != Native.SKIPPED) {
                codes[i] = answers[at];
            }
        }
        if (error != null && asked.length < codes.length) {
            // The library's message counts only the items of this try.
            Matcher refusal = REFUSAL.matcher(error.getMessage());
            if (refusal.find()) {
                int at = refusal.group(1) == null ? 0 : Integer.parseInt(refusal.group(1));
                error = new SeenException(error.status(),
                        refusal.replaceFirst("the item at index " + asked[at]));
            }
        }
    }

    private void guess() {
        int[] open = indexes(this::isOpen);
        int[] invalid = indexes(
            i -> codes[i] == Native.INVALID || isOpen(i) && !handle.mayTake(batch.items.get(i)));
        boolean isNew = handle.policy.onError == OnError.NEW;
        boolean counted = fetches || verb == Native.CHECK || verb == Native.CLAIM
                || verb == Native.OFFER;
        if (open.length == 0) {
            error = null; // a task is recorded, and its entry goes when it is next taken
        } else if (verb == Native.OFFER && isNew || verb == Native.FORGET) {
            guesses(0); // no guess could keep the item from being missed
        } else if (invalid.length > 0 && guesses(0)) {
            error = new SeenException(SeenException.Status.ARGUMENT, "the item at index "
                    + invalid[0] + " is refused: it is not of the filter's type, or too long");
        } else if (guesses(counted ? open.length : 0)) {
            error = null;
            guessed = true;
            for (int i : open) {
                guessItem(i, isNew && (counted || verb == Native.EXTEND));
            }
        }
    }

    private void guessItem(int index, boolean isNew) {
        codes[index] = isNew ? Native.NEW : Native.OLD;
        inDoubt.clear(index);
        if (verb == Native.DONE || verb == Native.ADD && !fetches) {
            handle.log.warn(" may not have recorded %s, whose work is done",
                    Log.quote(batch.items.get(index)));
        }
    }

    /** An item whose win is kept for the next add is not yet seen, as far as the caller knows. */
    private void collectKept() {
        for (int i = 0; i < codes.length; i++) {
            if (isOpen(i)) {
                continue;
            }
            byte[] item = batch.items.get(i);
            Kept.Entry entry = fetches ? handle.kept.giveToAdd(item) : null;
            if (fetches ? entry != null && entry.certain : handle.kept.has(item)) {
                codes[i] = Native.NEW;
            } else if (entry != null) {
                inDoubt.set(i);
            }
        }
    }

    /** After a lost reply, a false may be the effect of this call's own first try. */
    private void resolveDoubts() {
        int[] doubtful = indexes(i -> inDoubt.get(i) && !isOpen(i) && !isTrue(i));
        boolean records = verb == Native.ADD || verb == Native.DONE;
        if (doubtful.length == 0 || !(records
                ? handle.policy.onError != OnError.SEEN && !handle.settles()
                : verb == Native.RELEASE || verb == Native.PUT_BACK || verb == Native.FORGET)) {
            return;
        }
        Set<ByteBuffer> won = new HashSet<>();
        for (int i : indexes(this::isTrue)) {
            won.add(ByteBuffer.wrap(batch.items.get(i)));
        }
        int certain = won.size();
        for (int i : doubtful) {
            if (won.add(ByteBuffer.wrap(batch.items.get(i)))) {
                codes[i] = verb == Native.FORGET ? Native.OLD : Native.NEW;
            }
        }
        if (fetches && won.size() > certain) {
            handle.log.warn(" lost a reply, so %d items count as new although another worker may"
                    + " have them too, such as %s", won.size() - certain,
                    Log.quote(batch.items.get(doubtful[0])));
        }
    }

    /** Keeps the wins and the items in doubt for the next add, and returns the wins by index. */
    private Map<Integer, Kept.Entry> keepWins() {
        Map<Integer, Kept.Entry> wins = new HashMap<>();
        List<Kept.Entry> entries = new ArrayList<>();
        for (int i = 0; fetches && i < codes.length; i++) {
            boolean doubted = codes[i] == Native.UNKNOWN || inDoubt != null && inDoubt.get(i);
            if (isTrue(i) || doubted && handle.policy.onError != OnError.SEEN) {
                Kept.Entry entry = new Kept.Entry(batch.items.get(i), isTrue(i));
                entries.add(entry);
                if (entry.certain) {
                    wins.put(i, entry);
                }
            }
        }
        if (!entries.isEmpty()) {
            handle.kept.keep(entries);
        }
        return wins;
    }

    private SeenException failure() {
        ArrayList<Boolean> answers = new ArrayList<>();
        ArrayList<Integer> unknown = new ArrayList<>();
        for (int i = 0; i < codes.length; i++) {
            answers.add(isOpen(i) ? null : isTrue(i));
            if (!isOpen(i)) {
                inDoubt.clear(i);
            } else if (inDoubt.get(i)) {
                unknown.add(i);
            }
        }
        Map<Integer, Kept.Entry> wins = keepWins();
        Kept kept = handle.kept;
        error.describe(answers, unknown,
            () -> wins.forEach((i, entry) -> answers.set(i, kept.giveToException(entry))));
        return error;
    }
}
