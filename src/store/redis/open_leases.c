#include "store/redis/open_leases.h"

#include <stdlib.h>

#include "store/redis/clock.h"

enum {
    KEYS_PER_COMMAND = 512,
    SLACK_MS = 1000 /* more than workers' readings of the clock differ by */
};

/* The expiry rises as a mark does. A decrease that may have run is not made again. */
static void encode_tally(sn_exchange *exchange, sn_writer *writer) {
    const sn_lease_tally *tally = (sn_lease_tally *)exchange;
    sn_key key;
    sn_hints_key(tally->redis, tally->redis->id, &key);
    sn_write(writer,
             "BITFIELD %b GET u63 1 GET u63 65 OVERFLOW SAT INCRBY u63 1 %d INCRBY u63 1 %u "
             "INCRBY u63 65 %d",
             key.text, key.size, -(int64_t)tally->expiry, tally->expiry,
             exchange->doubt && tally->change < 0 ? 0 : tally->change);
}

static seen_status decode_tally(sn_exchange *exchange, const sn_reply *reply) {
    sn_lease_tally *tally = (sn_lease_tally *)exchange;
    SN_TRY(sn_reply_expect_integers(reply, 5));
    tally->run_out = (uint64_t)reply[1].integer < tally->now ? (uint64_t)reply[2].integer : 0;
    tally->former_expiry = reply[2].integer == 0 ? (uint64_t)reply[1].integer : 0;
    sn_note_leases(tally->redis, (uint64_t)reply[4].integer, (uint64_t)reply[5].integer);
    return SEEN_OK;
}

seen_status sn_lease_tally_init(sn_lease_tally *tally, sn_redis *redis, int64_t change,
                                uint64_t duration_ms) {
    static const sn_exchange_ops operations = {encode_tally, decode_tally};
    sn_key key;
    sn_hints_key(redis, redis->id, &key);
    *tally = (sn_lease_tally){
        .exchange = {.ops = &operations, .slot = key.slot}, .redis = redis, .change = change};
    if (duration_ms != 0) {
        SN_TRY(sn_redis_now(&redis->store, &tally->now));
        tally->expiry = tally->now + duration_ms;
    }
    return SEEN_OK;
}

void sn_tally_leases(sn_redis *redis, int64_t change, uint64_t duration_ms) {
    sn_lease_tally tally;
    if ((change != 0 || duration_ms != 0) &&
        sn_lease_tally_init(&tally, redis, change, duration_ms) == SEEN_OK) {
        (void)sn_client_try(redis->client, (sn_exchanges){&tally.exchange, &tally.exchange});
    }
}

void sn_lower_expiry(const sn_lease_tally *tally) {
    if (tally->former_expiry <= tally->expiry + SLACK_MS) {
        return;
    }
    sn_key key;
    sn_hints_key(tally->redis, tally->redis->id, &key);
    sn_reply *reply = NULL;
    (void)sn_client_call(tally->redis->client, &(sn_exchange){.slot = key.slot}, &reply,
                         "BITFIELD %b SET u63 1 %u", key.text, key.size, tally->expiry);
    free(reply);
}

bool sn_leases_are_recent(sn_redis *redis) {
    uint64_t now;
    return redis->last_expiry != 0 && sn_redis_now(&redis->store, &now) == SEEN_OK &&
           now < redis->last_expiry;
}

typedef struct end_exchange {
    sn_exchange exchange;
    sn_redis *redis;
    const sn_hash *hashes;
    size_t count;
    int64_t deleted;
} end_exchange;

static void encode_end(sn_exchange *exchange, sn_writer *writer) {
    const end_exchange *end = (end_exchange *)exchange;
    sn_write_start(writer, end->count, "DEL");
    for (size_t i = 0; i < end->count; i++) {
        sn_key key;
        sn_lease_key(end->redis, end->hashes[i], &key);
        sn_write_bytes(writer, key.text, key.size);
    }
}

static seen_status decode_end(sn_exchange *exchange, const sn_reply *reply) {
    SN_TRY(sn_reply_expect(reply, SN_INTEGER));
    ((end_exchange *)exchange)->deleted =
        (int64_t)sn_min((uint64_t)reply->integer, KEYS_PER_COMMAND);
    return SEEN_OK;
}

/* In one round trip, `step` keys to a command. */
static seen_status delete_keys(end_exchange *all, size_t step, bool *refused) {
    static const sn_exchange_ops operations = {encode_end, decode_end};
    size_t count = sn_divide_up(all->count, step);
    end_exchange *ends = calloc(count, sizeof *ends);
    if (ends == NULL) {
        return sn_out_of_memory();
    }
    sn_key root;
    sn_root_key(all->redis, SN_LIVE, &root);
    sn_exchanges exchanges = {0};
    for (size_t i = 0; i < count; i++) {
        size_t keys = sn_min(step, all->count - i * step);
        sn_exchange exchange = {
            .ops = &operations, .slot = root.slot, .spans_keys = keys > 1, .durable = true};
        ends[i] = (end_exchange){exchange, all->redis, all->hashes + i * step, keys, 0};
        sn_exchanges_push(&exchanges, &ends[i].exchange);
    }
    seen_status status = sn_client_run(all->redis->client, exchanges);
    for (size_t i = 0; i < count; i++) {
        all->deleted += ends[i].deleted;
        *refused |= ends[i].exchange.refused;
    }
    free(ends);
    return status;
}

seen_status sn_end_leases(sn_redis *redis, const sn_hash *hashes, size_t count) {
    uint64_t until = redis->leased_until;
    uint64_t now = 0;
    SN_TRY(until != 0 ? sn_redis_now(&redis->store, &now) : SEEN_OK);
    if (now >= until) {
        return SEEN_OK;
    }
    end_exchange all = {.redis = redis, .hashes = hashes, .count = count};
    bool refused = false;
    SN_TRY(delete_keys(&all, KEYS_PER_COMMAND, &refused));
    /* While the slot moves its keys are on two servers, and only one key at a time can follow. */
    for (size_t done = 0; refused && done < count; done += KEYS_PER_COMMAND) {
        all.hashes = hashes + done;
        all.count = sn_min(KEYS_PER_COMMAND, count - done);
        SN_TRY(delete_keys(&all, 1, &refused));
    }
    sn_tally_leases(redis, -all.deleted, 0);
    return SEEN_OK;
}
