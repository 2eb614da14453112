#include "store/redis/records.h"

#include <stdlib.h>

#include "store/redis/stubs.h"

static void encode_read(sn_exchange *exchange, sn_writer *writer) {
    const sn_key *key = &((sn_record *)exchange)->key;
    /* Not GET: until the filter is open, the key may be someone else's, and huge. */
    sn_write(writer, "GETRANGE %b 0 %u", key->text, key->size, (uint64_t)SN_LONGEST_RECORD);
}

static void take_value(sn_record *record, const sn_reply *value) {
    record->size = value->type == SN_STRING ? sn_min(value->size, sizeof record->bytes) : 0;
    record->found = record->size > 0 || value->type == SN_ERROR;
    if (record->size > 0) {
        memcpy(record->bytes, value->text, record->size);
    }
}

static seen_status decode_read(sn_exchange *exchange, const sn_reply *reply) {
    SN_TRY(sn_reply_check_range(reply));
    SN_TRY(sn_reply_is_error(reply, "WRONGTYPE") ? SEEN_OK : sn_reply_expect(reply, SN_STRING));
    if (reply->type == SN_STRING && reply->size > SN_LONGEST_RECORD + 1) {
        return sn_reply_malformed();
    }
    take_value((sn_record *)exchange, reply);
    return SEEN_OK;
}

static seen_status read_records(sn_redis *redis, sn_record *records, size_t count) {
    static const sn_exchange_ops operations = {encode_read, decode_read};
    sn_exchanges exchanges = {0};
    for (size_t i = 0; i < count; i++) {
        records[i].exchange = (sn_exchange){.ops = &operations, .slot = records[i].key.slot};
        sn_exchanges_push(&exchanges, &records[i].exchange);
    }
    return sn_client_run(redis->client, exchanges);
}

seen_status sn_record_read(sn_redis *redis, sn_record *record) {
    return read_records(redis, record, 1);
}

/* Frees the reply. A SET NX that finds the key answers nil, which is no failure. */
static seen_status finish_call(seen_status status, sn_reply *reply, sn_reply_type type) {
    if (status == SEEN_OK && reply->type != SN_NIL) {
        status = sn_reply_expect(reply, type);
    }
    free(reply);
    return status;
}

seen_status sn_record_write(sn_redis *redis, const sn_key *key, const uint8_t *bytes, size_t size,
                            bool replace) {
    sn_reply *reply;
    seen_status status =
        sn_client_call(redis->client, &(sn_exchange){.slot = key->slot, .durable = true}, &reply,
                       replace ? "SET %b %b" : "SET %b %b NX", key->text, key->size, bytes, size);
    return finish_call(status, reply, SN_STATUS);
}

seen_status sn_key_delete(sn_redis *redis, const sn_key *key) {
    sn_reply *reply;
    seen_status status = sn_client_call(redis->client, &(sn_exchange){.slot = key->slot}, &reply,
                                        "DEL %b", key->text, key->size);
    return finish_call(status, reply, SN_INTEGER);
}

seen_status sn_redis_write_anchor(sn_redis *redis) {
    sn_key key;
    sn_anchor_key(redis, &key);
    return sn_record_write(redis, &key, redis->root, SN_ROOT_SIZE, true);
}

enum {
    MARKS,
    ROOT,
    HINTS,
    CHECKED
};

static void encode_check(sn_exchange *exchange, sn_writer *writer) {
    const sn_record *records = ((sn_root_check *)exchange)->records;
    sn_write_start(writer, CHECKED, "MGET");
    for (size_t i = 0; i < CHECKED; i++) {
        sn_write_bytes(writer, records[i].key.text, records[i].key.size);
    }
}

/* MGET does not tell a missing key from one of another type, so anything amiss is read again. */
static seen_status decode_check(sn_exchange *exchange, const sn_reply *reply) {
    exchange->refused = reply->type != SN_ARRAY || reply->size != CHECKED ||
                        reply[1 + MARKS].type != SN_STRING || reply[1 + ROOT].type != SN_STRING;
    for (size_t i = 0; !exchange->refused && i < CHECKED; i++) {
        take_value(&((sn_root_check *)exchange)->records[i], &reply[1 + i]);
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

static seen_status metadata_lost(const sn_redis *redis, const sn_key *key) {
    return sn_fail(SEEN_ERR_LOST,
                   "%s has lost its metadata: the key %s is missing, so the filter was dropped, "
                   "flushed or evicted",
                   redis->store.location->display, key->text);
}

seen_status sn_root_check_finish(sn_redis *redis, sn_root_check *check, sn_marks *marks) {
    SN_TRY(check->exchange.done ? SEEN_OK : read_records(redis, check->records, CHECKED));
    const sn_record *record = &check->records[ROOT];
    if (!record->found) {
        return metadata_lost(redis, &record->key);
    }
    if (record->size != SN_ROOT_SIZE || !sn_root_is_same(redis->root, record->bytes)) {
        return sn_store_replaced(&redis->store);
    }
    record = &check->records[MARKS];
    /* Raising a mark in a missing key makes one of zeros. */
    if (!record->found || (record->size > 0 && record->bytes[0] == 0)) {
        return metadata_lost(redis, &record->key);
    }
    if (!sn_marks_decode(record->bytes, record->size, marks)) {
        return sn_store_damaged(&redis->store, "its marks do not decode");
    }
    const sn_exchange *read = check->exchange.done ? &check->exchange : &record->exchange;
    marks->epoch = read->connection.used_in;
    record = &check->records[HINTS];
    marks->at[SN_CLEARED] = record->size >= 24 ? sn_get(record->bytes + 16, 8) : 0;
    sn_store_remember_marks(&redis->store, marks);
    atomic_store_explicit(&redis->capacity.reserved, sn_reserved_in(record), memory_order_relaxed);
    bool leased = record->size >= 16;
    sn_note_leases(redis, leased ? sn_get(record->bytes, 8) : 0,
                   leased ? sn_get(record->bytes + 8, 8) : 0);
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

/* Puts back a mark that a subtraction took to the maximum, so that the filter still decodes. */
static seen_status refuse_saturation(sn_redis *redis, const sn_key *key, uint64_t bit,
                                     int64_t before) {
    sn_reply *reply;
    (void)sn_client_call(redis->client, &(sn_exchange){.slot = key->slot}, &reply,
                         "BITFIELD %s SET u63 %u %d", key->text, bit, before);
    free(reply);
    return sn_fail(SEEN_ERR_UNSUPPORTED, "the server cannot hold a filter: its BITFIELD OVERFLOW "
                                         "SAT differs from Redis's, as Dragonfly's does");
}

/* A saturating subtraction and then an addition leave the larger of the two values, atomically and
 * with no script or transaction. */
seen_status sn_redis_raise_mark(sn_store *store, sn_mark mark, uint64_t value) {
    sn_redis *redis = sn_redis_of(store);
    sn_key key;
    sn_marks_key(redis, redis->id, &key);
    uint64_t bit = sn_mark_offset(mark) * 8 + 1;
    if (mark == SN_CLEARED) {
        sn_hints_key(redis, redis->id, &key);
        bit = 16 * 8 + 1;
    }
    sn_reply *reply;
    SN_TRY(sn_client_call(
        redis->client, &(sn_exchange){.slot = key.slot, .durable = true}, &reply,
        "BITFIELD %b GET u8 0 GET u63 %u OVERFLOW SAT INCRBY u63 %u %d INCRBY u63 %u %u", key.text,
        key.size, bit, bit, -(int64_t)value, bit, value));
    seen_status status = sn_reply_expect_integers(reply, 4);
    if (status == SEEN_OK && reply[3].integer > reply[2].integer) {
        status = refuse_saturation(redis, &key, bit, reply[2].integer);
    } else if (status == SEEN_OK && reply[1].integer == 0 && mark != SN_CLEARED) {
        sn_remove_stub(redis, &key, 0, false);
        status = metadata_lost(redis, &key);
    }
    free(reply);
    return status;
}

/* The version rises as a mark does, in case a later release has raised it further. */
seen_status sn_redis_upgrade(sn_store *store) {
    sn_redis *redis = sn_redis_of(store);
    sn_key key;
    sn_root_key(redis, redis->binding, &key);
    uint64_t bit = (uint64_t)SN_VERSION_AT * 8;
    sn_reply *reply;
    SN_TRY(sn_client_call(redis->client, &(sn_exchange){.slot = key.slot, .durable = true}, &reply,
                          "BITFIELD %b GET u8 0 OVERFLOW SAT INCRBY u8 %u %d INCRBY u8 %u %u",
                          key.text, key.size, bit, -(int64_t)SN_FORMAT_VERSION, bit,
                          (uint64_t)SN_FORMAT_VERSION));
    seen_status status = sn_reply_expect_integers(reply, 3);
    if (status == SEEN_OK && reply[1].integer == 0) {
        sn_remove_stub(redis, &key, 0, false);
        status = metadata_lost(redis, &key);
    }
    free(reply);
    return status;
}

seen_status sn_redis_read_fallback(sn_store *store, uint8_t record[SN_FALLBACK_RECORD_SIZE]) {
    sn_redis *redis = sn_redis_of(store);
    sn_key key;
    sn_fallback_key(redis, redis->id, &key);
    sn_reply *reply;
    SN_TRY(sn_client_call(redis->client, &(sn_exchange){.slot = key.slot}, &reply,
                          "GETRANGE %b 0 %u", key.text, key.size,
                          (uint64_t)SN_FALLBACK_RECORD_SIZE - 1));
    seen_status status = sn_reply_expect(reply, SN_STRING);
    if (status == SEEN_OK) {
        memcpy(record, reply->text, sn_min(reply->size, SN_FALLBACK_RECORD_SIZE));
    }
    free(reply);
    return status;
}

seen_status sn_redis_write_fallback(sn_store *store, const uint8_t *record, size_t size) {
    sn_redis *redis = sn_redis_of(store);
    sn_key key;
    sn_fallback_key(redis, redis->id, &key);
    return sn_record_write(redis, &key, record, size, true);
}

static seen_status decode_layer(sn_redis *redis, const sn_record *record, uint64_t number,
                                sn_layer *layer) {
    if (!record->found) {
        (void)metadata_lost(redis, &record->key);
        return SEEN_ERR_NOT_FOUND;
    }
    if (!sn_layer_decode(record->bytes, record->size, layer) || layer->number != number) {
        return sn_store_damaged(&redis->store, "a layer's record does not decode");
    }
    return SEEN_OK;
}

seen_status sn_redis_read_layers_of(sn_redis *redis, uint64_t id, uint64_t first, size_t count,
                                    sn_layer *layers) {
    sn_record *records = calloc(count + 1, sizeof *records);
    if (records == NULL) {
        return sn_out_of_memory();
    }
    for (size_t i = 0; i < count; i++) {
        sn_layer_key(redis, id, first + i, &records[i].key);
    }
    seen_status status = read_records(redis, records, count);
    for (size_t i = 0; i < count && status == SEEN_OK; i++) {
        status = decode_layer(redis, &records[i], first + i, &layers[i]);
    }
    free(records);
    return status;
}

seen_status sn_redis_read_layers(sn_store *store, uint64_t first, size_t count, sn_layer *layers) {
    return sn_redis_read_layers_of(sn_redis_of(store), sn_redis_of(store)->id, first, count,
                                   layers);
}
