package seen;

import java.util.Arrays;

/** The arguments of one call on items or tasks. Those that its verb does not take are null or 0. */
final class Batch {
    final int verb;
    final Packed items;
    Packed payloads;
    long[] tokens;
    Terms terms;
    /** Of a failure, as a string for C. */
    byte[] reason;
    String owner;
    long durationMs;

    Batch(int verb, Packed items) {
        this.verb = verb;
        this.items = items;
    }

    /** A copy with another verb and other items, which has neither payloads nor tokens. */
    Batch like(int otherVerb, Packed otherItems) {
        Batch copy = new Batch(otherVerb, otherItems);
        copy.terms = terms;
        copy.reason = reason;
        copy.owner = owner;
        copy.durationMs = durationMs;
        return copy;
    }

    Batch part(int[] indexes) {
        if (indexes.length == items.size()) {
            return this;
        }
        Batch part = like(verb, items.part(indexes));
        part.payloads = payloads == null ? null : payloads.part(indexes);
        if (tokens != null) {
            part.tokens = Arrays.stream(indexes).mapToLong(i -> tokens[i]).toArray();
        }
        return part;
    }

    /** The lease that this claim or renewal asks for, or 0 if it leaves that to the queue. */
    long leaseMs() {
        return terms == null ? durationMs : terms.leaseMs();
    }

    void send(long filter, byte[] answers) {
        Native.ask(filter, verb, items.bytes, items.offsets,
                payloads == null ? null : payloads.bytes,
                payloads == null ? null : payloads.offsets, tokens,
                terms == null ? null : terms.values, reason,
                owner == null ? null : Packed.terminated(owner), durationMs, answers);
    }
}
