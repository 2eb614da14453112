/* Reads the marks, together with the root and the hints, and raises them.
 *
 * A mark only ever rises, and many workers may raise it at once. In one BITFIELD, a saturating
 * subtraction of the new value and then an addition of it leave the larger of the two values,
 * atomically and with no script or transaction. */
#include "store/redis/marks.h"

#include <stdlib.h>

/* ---- Checking the root, and reading the marks ---- */

/* The indexes in a check's `records`. */
enum {
    MARKS,
    ROOT,
    HINTS,
    RECORD_COUNT
};

static void encode_check(sn_exchange *exchange, sn_writer *writer) {
    const sn_record *records = ((sn_root_check *)exchange)->records;
    sn_write_start(writer, RECORD_COUNT, "MGET");
    for (size_t i = 0; i < RECORD_COUNT; i++) {
        sn_write_bytes(writer, records[i].key.text, records[i].key.size);
    }
}

/* MGET does not tell a missing key from a key of another type. So if anything is amiss the exchange
 * counts as refused, and sn_root_check_finish reads the keys one by one. */
static seen_status decode_check(sn_exchange *exchange, const sn_reply *reply) {
    const sn_reply *values = reply + 1;
    exchange->refused = reply->type != SN_ARRAY || reply->size != RECORD_COUNT ||
                        values[MARKS].type != SN_STRING || values[ROOT].type != SN_STRING;
    for (size_t i = 0; !exchange->refused && i < RECORD_COUNT; i++) {
        sn_record_take_value(&((sn_root_check *)exchange)->records[i], &values[i]);
    }
    return SEEN_OK;
}

void sn_root_check_start(sn_redis *redis, sn_root_check *check, sn_exchanges *exchanges) {
    static const sn_exchange_ops operations = {encode_check, decode_check};
    sn_marks_key(redis, redis->id, &check->records[MARKS].key);
    sn_root_key(redis, redis->binding, &check->records[ROOT].key);
    sn_hints_key(redis, redis->id, &check->records[HINTS].key);
    check->exchange = (sn_exchange){
        .ops = &operations, .slot = check->records[ROOT].key.slot, .spans_keys = true};
    sn_exchanges_push(exchanges, &check->exchange);
}

static seen_status expect_same_root(sn_redis *redis, const sn_record *root) {
    if (!root->found) {
        return sn_record_lost(redis, &root->key);
    }
    if (root->size != SN_ROOT_SIZE || !sn_root_is_same(redis->root, root->bytes)) {
        return sn_store_replaced(&redis->store);
    }
    return SEEN_OK;
}

static seen_status decode_marks(sn_redis *redis, const sn_record *record, sn_marks *marks) {
    bool is_stub = record->size > 0 && record->bytes[0] == 0;
    if (!record->found || is_stub) {
        return sn_record_lost(redis, &record->key);
    }
    if (!sn_marks_decode(record->bytes, record->size, marks)) {
        return sn_store_damaged(&redis->store, "its marks do not decode");
    }
    return SEEN_OK;
}

static uint64_t hint_at(const sn_record *hints, size_t offset) {
    return hints->size >= offset + 8 ? sn_get(hints->bytes + offset, 8) : 0;
}

void sn_remember_lease_hints(sn_redis *redis, uint64_t latest_expiry, uint64_t open_leases) {
    enum {
        LEASE_BYTES = 213 /* what Redis takes for a small key that expires */
    };
    atomic_store_explicit(&redis->store.lease_bytes, open_leases * LEASE_BYTES,
                          memory_order_relaxed);
    atomic_store_explicit(&redis->latest_lease_expiry, latest_expiry, memory_order_relaxed);
    atomic_store_explicit(&redis->open_leases_until, open_leases > 0 ? latest_expiry : 0,
                          memory_order_relaxed);
}

seen_status sn_root_check_finish(sn_redis *redis, sn_root_check *check, sn_marks *marks) {
    const sn_exchange *marks_read = &check->exchange;
    if (!check->exchange.done) { /* A key is missing or odd, or the slot is moving. */
        SN_TRY(sn_records_read(redis, check->records, RECORD_COUNT));
        marks_read = &check->records[MARKS].exchange;
    }
    SN_TRY(expect_same_root(redis, &check->records[ROOT]));
    SN_TRY(decode_marks(redis, &check->records[MARKS], marks));
    const sn_record *hints = &check->records[HINTS];
    marks->at[SN_CLEARED] = hint_at(hints, SN_CLEARED_AT);
    marks->epoch = marks_read->connection.used_in;

    sn_store_remember_marks(&redis->store, marks);
    sn_remember_lease_hints(redis, hint_at(hints, SN_LEASE_EXPIRY_AT),
                            hint_at(hints, SN_OPEN_LEASES_AT));
    atomic_store_explicit(&redis->capacity.reserved, hint_at(hints, SN_RESERVED_AT) & INT64_MAX,
                          memory_order_relaxed);
    return SEEN_OK;
}

seen_status sn_redis_read_marks(sn_store *store, sn_marks *marks) {
    sn_redis *redis = sn_redis_of(store);
    sn_root_check check;
    sn_exchanges exchanges = {0};
    sn_root_check_start(redis, &check, &exchanges);
    SN_TRY(sn_client_run(redis->client, exchanges));
    return sn_root_check_finish(redis, &check, marks);
}

/* ---- Raising ---- */

/* Call this if a write has found the key's first byte to be 0. The key was then missing, and the
 * write has made a stub. */
static seen_status fail_on_stub(sn_redis *redis, const sn_key *key) {
    sn_remove_stub(redis, key, 0, false);
    return sn_record_lost(redis, key);
}

/* Call this if the server's saturating subtraction has taken a mark to the maximum instead of to 0.
 * It puts back the mark's value from `before`, so that the filter still decodes. */
static seen_status fail_on_bad_saturation(sn_redis *redis, const sn_key *key, uint64_t offset,
                                          int64_t before) {
    sn_reply *reply;
    (void)sn_client_call(redis->client, &(sn_exchange){.slot = key->slot}, &reply,
                         "BITFIELD %s SET u63 %u %d", key->text, offset, before);
    free(reply);
    return sn_fail(SEEN_ERR_UNSUPPORTED, "the server cannot hold a filter: its BITFIELD OVERFLOW "
                                         "SAT differs from Redis's, as Dragonfly's does");
}

seen_status sn_redis_raise_mark(sn_store *store, sn_mark mark, uint64_t value) {
    sn_redis *redis = sn_redis_of(store);
    bool is_in_hints = mark == SN_CLEARED; /* The hints have no magic, and need not exist yet. */
    sn_key key;
    if (is_in_hints) {
        sn_hints_key(redis, redis->id, &key);
    } else {
        sn_marks_key(redis, redis->id, &key);
    }
    uint64_t offset = sn_u63_offset(is_in_hints ? SN_CLEARED_AT : sn_mark_offset(mark));
    sn_reply *reply;
    SN_TRY(sn_client_call(
        redis->client, &(sn_exchange){.slot = key.slot, .durable = true}, &reply,
        "BITFIELD %b GET u8 0 GET u63 %u OVERFLOW SAT INCRBY u63 %u %d INCRBY u63 %u %u", key.text,
        key.size, offset, offset, -(int64_t)value, offset, value));
    seen_status status = sn_reply_expect_integers(reply, 4);
    if (status == SEEN_OK) {
        int64_t first_byte = reply[1].integer;
        int64_t before = reply[2].integer;
        int64_t after_subtraction = reply[3].integer;
        if (after_subtraction > before) {
            status = fail_on_bad_saturation(redis, &key, offset, before);
        } else if (first_byte == 0 && !is_in_hints) {
            status = fail_on_stub(redis, &key);
        }
    }
    free(reply);
    return status;
}

/* The root's version is raised as a mark is, in case a later release has raised it further. */
seen_status sn_redis_upgrade(sn_store *store) {
    sn_redis *redis = sn_redis_of(store);
    sn_key key;
    sn_root_key(redis, redis->binding, &key);
    uint64_t offset = (uint64_t)SN_VERSION_AT * 8;
    sn_reply *reply;
    SN_TRY(sn_client_call(redis->client, &(sn_exchange){.slot = key.slot, .durable = true}, &reply,
                          "BITFIELD %b GET u8 0 OVERFLOW SAT INCRBY u8 %u %d INCRBY u8 %u %u",
                          key.text, key.size, offset, -(int64_t)SN_FORMAT_VERSION, offset,
                          (uint64_t)SN_FORMAT_VERSION));
    seen_status status = sn_reply_expect_integers(reply, 3);
    if (status == SEEN_OK && reply[1].integer == 0) {
        status = fail_on_stub(redis, &key);
    }
    free(reply);
    return status;
}
