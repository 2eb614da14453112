/* Takes, renews, releases and ends the leases on items.
 *
 * A lease is a key that expires with it. Its value is the owner and the holder, or zeros during the
 * cooldown after a release. A claim takes a free lease with SET NX. Renewing or releasing must not
 * touch a lease that has passed to another owner, which without scripts needs WATCH and MULTI. All
 * leases share the root's slot, so one transaction can change many.
 *
 * An add ends the leases on its items. To spare most adds that work, the hints key has a *summary*:
 * how many leases are open, and the latest expiry of any. An add reads the summary with the root,
 * and deletes leases only while some may be open. The summary need not be exact. Too high a count
 * costs only time, and too low a count leaves the lease on a seen item to run out by itself. */
#include "store/redis/leases.h"

#include <stdlib.h>

#include "store/redis/clock.h"
#include "store/redis/marks.h"

enum {
    CHUNK_SIZE = 512, /* the most leases in one command or transaction */
    VALUE_SIZE = 16
};

/* ---- The summary ---- */

/* An exchange that changes the count of open leases, and raises the latest expiry. */
typedef struct summary_update {
    sn_exchange exchange;
    sn_redis *redis;
    sn_key key;
    int64_t change;
    uint64_t now;    /* 0 if no lease is being made or prolonged */
    uint64_t expiry; /* of the leases that are being made or prolonged, or else 0 */
    /* What the summary said just before. */
    uint64_t old_expiry;
    uint64_t old_count;
} summary_update;

/* The expiry is raised as a mark is. A fall in the count that may have run is not made again. */
static void encode_summary_update(sn_exchange *exchange, sn_writer *writer) {
    _Static_assert(SN_LEASE_EXPIRY_AT == 0 && SN_OPEN_LEASES_AT == 8, "they are u63 1 and u63 65");
    const summary_update *update = (summary_update *)exchange;
    sn_write(writer,
             "BITFIELD %b GET u63 1 GET u63 65 OVERFLOW SAT INCRBY u63 1 %d INCRBY u63 1 %u "
             "INCRBY u63 65 %d",
             update->key.text, update->key.size, -(int64_t)update->expiry, update->expiry,
             exchange->in_doubt && update->change < 0 ? 0 : update->change);
}

static seen_status decode_summary_update(sn_exchange *exchange, const sn_reply *reply) {
    summary_update *update = (summary_update *)exchange;
    SN_TRY(sn_reply_expect_integers(reply, 5));
    update->old_expiry = (uint64_t)reply[1].integer;
    update->old_count = (uint64_t)reply[2].integer;
    sn_remember_lease_hints(update->redis, (uint64_t)reply[4].integer, (uint64_t)reply[5].integer);
    return SEEN_OK;
}

/* `duration_ms` is 0 if no lease is being made or prolonged. */
static seen_status prepare_summary_update(summary_update *update, sn_redis *redis, int64_t change,
                                          uint64_t duration_ms) {
    static const sn_exchange_ops operations = {encode_summary_update, decode_summary_update};
    *update = (summary_update){.redis = redis, .change = change};
    sn_hints_key(redis, redis->id, &update->key);
    update->exchange = (sn_exchange){.ops = &operations, .slot = update->key.slot};
    if (duration_ms != 0) {
        SN_TRY(sn_redis_now(&redis->store, &update->now));
        update->expiry = update->now + duration_ms;
    }
    return SEEN_OK;
}

/* Updates the summary in a separate round trip, if anything changes. It ignores failure. */
static void update_summary(sn_redis *redis, int64_t change, uint64_t duration_ms) {
    summary_update update;
    if ((change != 0 || duration_ms != 0) &&
        prepare_summary_update(&update, redis, change, duration_ms) == SEEN_OK) {
        (void)sn_client_try(redis->client, sn_one_exchange(&update.exchange));
    }
}

/* Call this after a claim's update. If no lease was open, the summary's expiry belongs to leases
 * that have all been ended. If that expiry is far beyond the claim's, this lowers it to the
 * claim's. Otherwise adds would go on deleting leases long after the new leases had run out. */
static void drop_outdated_expiry(const summary_update *update) {
    enum {
        CLOCK_SLACK_MS = 1000 /* more than workers' readings of the server's clock differ by */
    };
    if (update->old_count != 0 || update->old_expiry <= update->expiry + CLOCK_SLACK_MS) {
        return;
    }
    sn_reply *reply = NULL;
    (void)sn_client_call(update->redis->client, &(sn_exchange){.slot = update->key.slot}, &reply,
                         "BITFIELD %b SET u63 1 %u", update->key.text, update->key.size,
                         update->expiry);
    free(reply);
}

bool sn_leases_are_in_use(sn_redis *redis) {
    uint64_t now;
    return redis->latest_lease_expiry != 0 && sn_redis_now(&redis->store, &now) == SEEN_OK &&
           now < redis->latest_lease_expiry;
}

/* ---- Ending the leases on items that have been added ---- */

typedef struct lease_deletion {
    sn_exchange exchange;
    sn_redis *redis;
    const sn_hash *hashes;
    size_t count;
    int64_t deleted;
} lease_deletion;

static void write_lease_key(const sn_redis *redis, sn_hash hash, sn_writer *writer) {
    sn_key key;
    sn_lease_key(redis, hash, &key);
    sn_write_bytes(writer, key.text, key.size);
}

static void encode_deletion(sn_exchange *exchange, sn_writer *writer) {
    const lease_deletion *deletion = (lease_deletion *)exchange;
    sn_write_start(writer, deletion->count, "DEL");
    for (size_t i = 0; i < deletion->count; i++) {
        write_lease_key(deletion->redis, deletion->hashes[i], writer);
    }
}

static seen_status decode_deletion(sn_exchange *exchange, const sn_reply *reply) {
    SN_TRY(sn_reply_expect(reply, SN_INTEGER));
    ((lease_deletion *)exchange)->deleted = (int64_t)sn_min((uint64_t)reply->integer, CHUNK_SIZE);
    return SEEN_OK;
}

/* Deletes the items' leases in one round trip, with `per_command` keys in each DEL. It adds the
 * number of leases that existed to `deleted`, and sets `refused` if any DEL was refused. */
static seen_status delete_leases(sn_redis *redis, const sn_hash *hashes, size_t count,
                                 size_t per_command, int64_t *deleted, bool *refused) {
    static const sn_exchange_ops operations = {encode_deletion, decode_deletion};
    size_t commands = sn_divide_up(count, per_command);
    lease_deletion *deletions = calloc(commands, sizeof *deletions);
    if (deletions == NULL) {
        return sn_out_of_memory();
    }
    uint16_t slot = sn_root_slot(redis);
    sn_exchanges exchanges = {0};
    for (size_t i = 0; i < commands; i++) {
        size_t keys = sn_min(per_command, count - i * per_command);
        deletions[i] = (lease_deletion){
            .exchange = {.ops = &operations, .slot = slot, .spans_keys = keys > 1, .durable = true},
            .redis = redis,
            .hashes = hashes + i * per_command,
            .count = keys};
        sn_exchanges_push(&exchanges, &deletions[i].exchange);
    }
    seen_status status = sn_client_run(redis->client, exchanges);
    for (size_t i = 0; i < commands; i++) {
        *deleted += deletions[i].deleted;
        *refused |= deletions[i].exchange.refused;
    }
    free(deletions);
    return status;
}

seen_status sn_end_leases(sn_redis *redis, const sn_hash *hashes, size_t count) {
    uint64_t open_until = redis->open_leases_until;
    if (open_until == 0) {
        return SEEN_OK;
    }
    uint64_t now;
    SN_TRY(sn_redis_now(&redis->store, &now));
    if (now >= open_until) {
        return SEEN_OK;
    }
    int64_t deleted = 0;
    bool refused = false;
    SN_TRY(delete_leases(redis, hashes, count, CHUNK_SIZE, &deleted, &refused));
    /* While the slot is moving its keys are on two servers, and a command may name only one key. */
    for (size_t done = 0; refused && done < count; done += CHUNK_SIZE) {
        SN_TRY(delete_leases(redis, hashes + done, sn_min(CHUNK_SIZE, count - done), 1, &deleted,
                             &refused));
    }
    update_summary(redis, -deleted, 0);
    return SEEN_OK;
}

/* ---- The exchanges of a claim or a release ---- */

/* Those items of a part of a request that have no answer yet. */
typedef struct lease_chunk {
    sn_redis *redis;
    const sn_lease_request *request;
    size_t count;
    uint32_t indexes[CHUNK_SIZE];  /* of each item in the request */
    seen_answer found[CHUNK_SIZE]; /* what the latest exchange found for each item */
    int64_t summary_correction;    /* what the summary's count must still be changed by */
} lease_chunk;

/* An exchange on the chunk's items from position `first` up to `end`. */
typedef struct lease_exchange {
    sn_exchange exchange;
    lease_chunk *chunk;
    size_t first;
    size_t end;
    bool conflict; /* the transaction did not run, because a watched lease had changed */
} lease_exchange;

static sn_hash hash_at(const lease_chunk *chunk, size_t position) {
    return chunk->request->hashes[chunk->indexes[position]];
}

static void write_with_all_keys(const lease_exchange *lease, const char *command,
                                sn_writer *writer) {
    sn_write_start(writer, lease->end - lease->first, command);
    for (size_t i = lease->first; i < lease->end; i++) {
        write_lease_key(lease->chunk->redis, hash_at(lease->chunk, i), writer);
    }
}

/* Writes the command that leaves an item as the request asks: with a lease for a claim, and for a
 * release with a cooldown, or with no key if there is to be no cooldown. */
static void write_new_state(const lease_chunk *chunk, size_t position, bool only_if_free,
                            sn_writer *writer) {
    const sn_lease_request *request = chunk->request;
    sn_key key;
    sn_lease_key(chunk->redis, hash_at(chunk, position), &key);
    if (request->duration_ms == 0) {
        sn_write(writer, "DEL %b", key.text, key.size);
        return;
    }
    uint8_t value[VALUE_SIZE] = {0};
    if (request->verb == SEEN_VERB_CLAIM) {
        sn_put(value, 8, request->owner);
        sn_put(value + 8, 8, request->holder);
    }
    sn_write(writer, only_if_free ? "SET %b %b PX %u NX" : "SET %b %b PX %u", key.text, key.size,
             value, sizeof value, request->duration_ms);
}

/* The answer for an item whose lease has this value. It is SEEN_BUSY unless the lease is the
 * owner's. A claim that takes a lease over from another handle of the owner gets SEEN_NEW. */
static seen_answer answer_for_value(const sn_lease_request *request, const sn_reply *value) {
    const uint8_t *bytes = (uint8_t *)value->text;
    if (value->type != SN_STRING || value->size != VALUE_SIZE ||
        sn_get(bytes, 8) != request->owner) {
        return SEEN_BUSY;
    }
    bool takes_over = request->verb == SEEN_VERB_CLAIM && sn_get(bytes + 8, 8) != request->holder;
    return takes_over ? SEEN_NEW : SEEN_YOURS;
}

/* "Take" sets one item's lease if it is free, and then finds SEEN_NEW. */
static void encode_take(sn_exchange *exchange, sn_writer *writer) {
    const lease_exchange *lease = (lease_exchange *)exchange;
    write_new_state(lease->chunk, lease->first, true, writer);
}

static seen_status decode_take(sn_exchange *exchange, const sn_reply *reply) {
    const lease_exchange *lease = (lease_exchange *)exchange;
    lease->chunk->found[lease->first] = reply->type == SN_NIL ? SEEN_SKIPPED : SEEN_NEW;
    return reply->type == SN_NIL ? SEEN_OK : sn_reply_expect(reply, SN_STATUS);
}

/* "Read" finds whose the leases are. */
static void encode_read(sn_exchange *exchange, sn_writer *writer) {
    write_with_all_keys((lease_exchange *)exchange, "MGET", writer);
}

static seen_status decode_read(sn_exchange *exchange, const sn_reply *values) {
    const lease_exchange *lease = (lease_exchange *)exchange;
    size_t count = lease->end - lease->first;
    SN_TRY(sn_reply_expect(values, SN_ARRAY));
    if (values->size != count || sn_reply_next(values) != values + 1 + count) {
        return sn_reply_malformed();
    }
    lease_chunk *chunk = lease->chunk;
    for (size_t i = 0; i < count; i++) {
        chunk->found[lease->first + i] = answer_for_value(chunk->request, &values[1 + i]);
    }
    return SEEN_OK;
}

/* "Change" watches and reads the leases in stage 0. In stage 1 it changes, in a transaction, the
 * leases that are still the owner's. */
static void encode_change(sn_exchange *exchange, sn_writer *writer) {
    const lease_exchange *lease = (lease_exchange *)exchange;
    if (exchange->stage == 0) {
        write_with_all_keys(lease, "WATCH", writer);
        write_with_all_keys(lease, "MGET", writer);
        return;
    }
    sn_write(writer, "MULTI");
    writer->asking = false; /* The ASKING before MULTI holds for the whole transaction. */
    for (size_t i = lease->first; i < lease->end; i++) {
        if (lease->chunk->found[i] != SEEN_BUSY) {
            write_new_state(lease->chunk, i, false, writer);
        }
    }
    sn_write(writer, "EXEC");
}

static seen_status decode_change(sn_exchange *exchange, const sn_reply *reply) {
    lease_exchange *lease = (lease_exchange *)exchange;
    for (uint32_t i = 1; i < exchange->commands; i++) { /* All but the last are OK or QUEUED. */
        SN_TRY(sn_reply_expect(reply++, SN_STATUS));
    }
    if (exchange->stage == 0) {
        exchange->stage++;
        return decode_read(exchange, reply);
    }
    lease->conflict = reply->type == SN_NIL;
    return lease->conflict ? SEEN_OK : sn_reply_expect(reply, SN_ARRAY);
}

/* "Drop" deletes one lease with no transaction. Setting the cooldown after it may fail for want of
 * memory, which is ignored. */
static void encode_drop(sn_exchange *exchange, sn_writer *writer) {
    const lease_exchange *lease = (lease_exchange *)exchange;
    write_with_all_keys(lease, "DEL", writer);
    if (lease->chunk->request->duration_ms != 0) {
        write_new_state(lease->chunk, lease->first, true, writer);
    }
}

static seen_status decode_drop(sn_exchange *exchange, const sn_reply *reply) {
    (void)exchange;
    return sn_reply_expect(reply, SN_INTEGER);
}

static const sn_exchange_ops take_ops = {encode_take, decode_take};
static const sn_exchange_ops read_ops = {encode_read, decode_read};
static const sn_exchange_ops change_ops = {encode_change, decode_change};
static const sn_exchange_ops drop_ops = {encode_drop, decode_drop};

static lease_exchange new_exchange(lease_chunk *chunk, const sn_exchange_ops *ops, size_t first,
                                   size_t end) {
    return (lease_exchange){.exchange = {.ops = ops,
                                         .slot = sn_root_slot(chunk->redis),
                                         .spans_keys = end - first > 1,
                                         .durable = ops != &read_ops},
                            .chunk = chunk,
                            .first = first,
                            .end = end};
}

/* ---- Claiming and releasing ---- */

/* Answers the items of an exchange that may have changed their leases, though no reply says so. */
static void answer_unknown(const lease_exchange *lease) {
    for (size_t i = lease->first; i < lease->end; i++) {
        lease->chunk->request->answers[lease->chunk->indexes[i]] = SEEN_UNKNOWN;
    }
}

/* Gives `answer` to the items for which it was found, and removes those items from the chunk. */
static void answer_and_remove(lease_chunk *chunk, seen_answer answer) {
    size_t kept = 0;
    for (size_t i = 0; i < chunk->count; i++) {
        if (chunk->found[i] == answer) {
            chunk->request->answers[chunk->indexes[i]] = answer;
        } else {
            chunk->found[kept] = chunk->found[i];
            chunk->indexes[kept++] = chunk->indexes[i];
        }
    }
    chunk->count = kept;
}

/* Whether the item at `position` also occurs earlier in the chunk, from `first` on. */
static bool is_duplicate(const lease_chunk *chunk, size_t first, size_t position) {
    sn_hash hash = hash_at(chunk, position);
    for (size_t i = first; i < position; i++) {
        if (hash_at(chunk, i).place == hash.place && hash_at(chunk, i).bits == hash.bits) {
            return true;
        }
    }
    return false;
}

/* Answers the items from `first` up to `end`, once their leases have been changed. A transaction
 * changes an item and its duplicates at once, but a duplicate is answered as a second call would
 * be. */
static void answer_changed(lease_chunk *chunk, size_t first, size_t end) {
    const sn_lease_request *request = chunk->request;
    seen_answer if_repeated = request->verb == SEEN_VERB_CLAIM ? SEEN_YOURS : SEEN_BUSY;
    for (size_t i = first; i < end; i++) {
        seen_answer found = chunk->found[i];
        if (found != if_repeated && found != SEEN_BUSY && is_duplicate(chunk, first, i)) {
            found = if_repeated;
        }
        /* After a lost reply, our own first attempt may be why the item looks like a repeat. */
        seen_answer *answer = &request->answers[chunk->indexes[i]];
        if (*answer != SEEN_UNKNOWN || found != if_repeated) {
            *answer = found;
        }
        if (request->duration_ms == 0 && found == SEEN_YOURS) { /* The lease was deleted. */
            chunk->summary_correction--;
        }
    }
}

/* At maxmemory Redis refuses a transaction, even one that only deletes. So a release then deletes,
 * one at a time, the leases that were the owner's a round trip earlier. */
static seen_status release_without_transaction(lease_chunk *chunk, size_t first, size_t end) {
    sn_client *client = chunk->redis->client;
    for (size_t i = first; i < end; i++) {
        lease_exchange read = new_exchange(chunk, &read_ops, i, i + 1);
        SN_TRY(sn_client_run(client, sn_one_exchange(&read.exchange)));
        if (chunk->found[i] == SEEN_YOURS) {
            lease_exchange drop = new_exchange(chunk, &drop_ops, i, i + 1);
            seen_status status = sn_client_run(client, sn_one_exchange(&drop.exchange));
            if (status != SEEN_OK) {
                answer_unknown(&drop);
                return status;
            }
        }
        answer_changed(chunk, i, i + 1);
    }
    return SEEN_OK;
}

/* Runs a read or a change on the items from `first` up to `end`, and repeats a change that meets a
 * conflict. It sets `must_split` if the items cannot go together. Either the slot is moving, or the
 * owner's leases keep expiring or changing under the transaction. */
static seen_status run_on_range(lease_chunk *chunk, const sn_exchange_ops *ops, size_t first,
                                size_t end, bool *must_split) {
    enum {
        ATTEMPTS_TOGETHER = 4,
        MAX_ATTEMPTS = 20
    };
    bool changes = ops == &change_ops;
    for (int attempt = 1; attempt <= MAX_ATTEMPTS; attempt++) {
        lease_exchange lease = new_exchange(chunk, ops, first, end);
        seen_status status = sn_client_run(chunk->redis->client, sn_one_exchange(&lease.exchange));
        if (changes && lease.exchange.in_doubt) {
            answer_unknown(&lease);
        }
        if (status == SEEN_ERR_FULL && chunk->request->verb == SEEN_VERB_RELEASE) {
            return release_without_transaction(chunk, first, end);
        }
        *must_split = lease.exchange.refused ||
                      (lease.conflict && end - first > 1 && attempt == ATTEMPTS_TOGETHER);
        if (status != SEEN_OK || *must_split) {
            return status;
        }
        if (!lease.conflict) {
            if (changes) {
                answer_changed(chunk, first, end);
            }
            return SEEN_OK;
        }
    }
    return sn_fail(SEEN_ERR_UNAVAILABLE, "the leases of %s keep changing",
                   chunk->redis->store.location->display);
}

/* Runs a read or a change on all of the chunk's items together, or else on one item at a time. */
static seen_status run_on_chunk(lease_chunk *chunk, const sn_exchange_ops *ops) {
    bool must_split = false;
    if (chunk->count > 0) {
        SN_TRY(run_on_range(chunk, ops, 0, chunk->count, &must_split));
    }
    for (size_t i = 0; must_split && i < chunk->count; i++) {
        bool ignored; /* An exchange with one key is never refused. */
        SN_TRY(run_on_range(chunk, ops, i, i + 1, &ignored));
    }
    return SEEN_OK;
}

/* Takes the leases that are free, and answers their items. Nearly all are free, so the same round
 * trip counts them all in the summary, and a correction is seldom needed. */
static seen_status take_free_leases(lease_chunk *chunk) {
    summary_update update;
    SN_TRY(prepare_summary_update(&update, chunk->redis, (int64_t)chunk->count,
                                  chunk->request->duration_ms));
    lease_exchange *takes = calloc(chunk->count, sizeof *takes);
    if (takes == NULL) {
        return sn_out_of_memory();
    }
    sn_exchanges exchanges = sn_one_exchange(&update.exchange);
    for (size_t i = 0; i < chunk->count; i++) {
        takes[i] = new_exchange(chunk, &take_ops, i, i + 1);
        sn_exchanges_push(&exchanges, &takes[i].exchange);
    }
    seen_status status = sn_client_run(chunk->redis->client, exchanges);
    for (size_t i = 0; i < chunk->count; i++) {
        if (!takes[i].exchange.done) {
            chunk->found[i] = SEEN_SKIPPED;
        }
        if (takes[i].exchange.in_doubt) {
            answer_unknown(&takes[i]);
        } else if (chunk->found[i] != SEEN_NEW) {
            chunk->summary_correction--;
        }
    }
    free(takes);
    if (update.old_expiry < update.now) { /* All that the summary had counted have run out. */
        chunk->summary_correction -= (int64_t)update.old_count;
    }
    drop_outdated_expiry(&update);
    answer_and_remove(chunk, SEEN_NEW);
    return status;
}

static seen_status claim_or_release(lease_chunk *chunk) {
    bool is_claim = chunk->request->verb == SEEN_VERB_CLAIM;
    if (is_claim) {
        SN_TRY(take_free_leases(chunk));
    }
    /* Other owners' leases are weeded out first. If the transaction watched them, it would fail
     * whenever one of them changed. */
    SN_TRY(run_on_chunk(chunk, &read_ops));
    answer_and_remove(chunk, SEEN_BUSY);
    SN_TRY(run_on_chunk(chunk, &change_ops));
    /* A claim has raised the summary's expiry already. A release does so now, for its cooldowns. */
    uint64_t cooldown_ms = !is_claim && chunk->count > 0 ? chunk->request->duration_ms : 0;
    update_summary(chunk->redis, chunk->summary_correction, cooldown_ms);
    return SEEN_OK;
}

seen_status sn_redis_lease(sn_store *store, const sn_lease_request *request) {
    sn_redis *redis = sn_redis_of(store);
    if (request->verb == SEEN_VERB_ADD) {
        return sn_end_leases(redis, request->hashes, request->count);
    }
    if (redis->place->address.proxy) {
        return sn_proxy_cannot(redis->place, "leases (WATCH and MULTI)");
    }
    for (size_t done = 0; done < request->count; done += CHUNK_SIZE) {
        lease_chunk chunk = {
            .redis = redis, .request = request, .count = sn_min(CHUNK_SIZE, request->count - done)};
        for (size_t i = 0; i < chunk.count; i++) {
            chunk.indexes[i] = (uint32_t)(done + i);
        }
        SN_TRY(claim_or_release(&chunk));
    }
    return SEEN_OK;
}
