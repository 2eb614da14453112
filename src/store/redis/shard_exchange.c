#include "store/redis/shard_exchange.h"

#include "store/redis/stubs.h"

void sn_shard_exchange_init(sn_shard_exchange *exchange, const sn_exchange_ops *ops,
                            sn_redis *redis, const sn_layer *layer, uint32_t shard) {
    *exchange = (sn_shard_exchange){
        .exchange = {.ops = ops, .slot = sn_shard_slot(redis->id, layer, shard)},
        .redis = redis,
        .layer = layer,
        .shard = shard};
}

void sn_shard_exchange_key(const sn_shard_exchange *exchange, sn_key *key) {
    sn_shard_key(exchange->redis, exchange->redis->id, exchange->layer, exchange->shard, key);
}

void sn_shard_exchange_replicates(sn_shard_exchange *exchange, size_t bytes) {
    exchange->exchange.durable = true;
    exchange->exchange.replicated = (uint32_t)bytes;
    exchange->exchange.replicas =
        sn_traits_at(exchange->redis->place, exchange->exchange.slot)->replicas;
}

seen_status sn_shard_lost(const sn_shard_exchange *exchange, const char *problem) {
    sn_key key;
    sn_shard_exchange_key(exchange, &key);
    sn_set_message("(key %s) %s", key.text, problem);
    return sn_store_lost_shard(&exchange->redis->store, exchange->layer, exchange->shard,
                               seen_last_error());
}

const char *sn_stamp_problem(const sn_shard_exchange *exchange, uint64_t stamp) {
    if (sn_stamp_matches(
            stamp, sn_shard_stamp(exchange->redis->id, exchange->layer->number, exchange->shard))) {
        return NULL;
    }
    return sn_stamp_matches(stamp, 0) ? "is missing" : "was replaced";
}

/* Fails unless `stamp` is this shard's, and notes the seal. */
static seen_status take_stamp(sn_shard_exchange *exchange, uint64_t stamp) {
    const char *problem = sn_stamp_problem(exchange, stamp);
    exchange->stub = exchange->exchange.durable && sn_stamp_matches(stamp, 0);
    exchange->sealed = sn_stamp_sealed(stamp);
    return problem != NULL ? sn_shard_lost(exchange, problem) : SEEN_OK;
}

seen_status sn_shard_expect(const sn_shard_exchange *exchange, const sn_reply *reply,
                            sn_reply_type type) {
    if (reply->type != type && sn_reply_is_error(reply, "WRONGTYPE")) {
        return sn_shard_lost(exchange, "was replaced");
    }
    if (sn_reply_is_error(reply, "ERR") &&
        (strstr(reply->text, "offset") != NULL || strstr(reply->text, "proto-max") != NULL)) {
        return sn_fail(SEEN_ERR_UNSUPPORTED,
                       "Redis refuses a shard's size: raise proto-max-bulk-len to 4mb or more");
    }
    return sn_reply_expect(reply, type);
}

/* `fields` start at the stamp. */
static seen_status take_fields(sn_shard_exchange *exchange, const char *fields, size_t size) {
    const uint8_t *bytes = (const uint8_t *)fields;
    SN_TRY(take_stamp(exchange, size >= 16 ? sn_get(bytes, 8) : 0));
    exchange->count = size >= 16 ? sn_get(bytes + SN_COUNT_AT - SN_STAMP_AT, 8) : 0;
    return SEEN_OK;
}

seen_status sn_shard_take_whole(sn_shard_exchange *exchange, const sn_reply *reply,
                                uint8_t **blocks) {
    if (reply->type != SN_NIL) {
        SN_TRY(sn_shard_expect(exchange, reply, SN_STRING));
    }
    bool has_header = reply->size >= SN_HEADER_SIZE;
    SN_TRY(
        take_fields(exchange, has_header ? reply->text + SN_STAMP_AT : NULL, has_header ? 16 : 0));
    if (reply->size != sn_shard_size(&exchange->layer->geometry)) {
        exchange->padded = exchange->exchange.spans_keys &&
                           reply->size < sn_shard_size(&exchange->layer->geometry);
        return sn_shard_lost(exchange, "has the wrong length");
    }
    *blocks = (uint8_t *)reply->text + SN_HEADER_SIZE;
    return SEEN_OK;
}

/* The offsets below are these fields', in bits or bytes. A count's top bit is never set. */
_Static_assert(SN_STAMP_AT == 16 && SN_COUNT_AT == 24 && SN_FENCE_AT == 32, "see the commands");

void sn_write_header_read(sn_writer *writer, const sn_key *key, bool fence) {
    sn_write(writer,
             fence ? "BITFIELD %b GET i64 128 GET u63 193 INCRBY i64 256 1" : "GETRANGE %b 16 31",
             key->text, key->size);
}

seen_status sn_shard_take_header(sn_shard_exchange *exchange, const sn_reply *reply) {
    if (reply->type == SN_ARRAY) {
        return sn_shard_take_counted(exchange, reply, 1);
    }
    SN_TRY(sn_shard_expect(exchange, reply, SN_STRING));
    return take_fields(exchange, reply->text, reply->size);
}

void sn_write_count_change(sn_writer *writer, const sn_key *key, int64_t change, size_t more) {
    /* A clear may have reset the count since it was raised. */
    sn_write_start(writer, more,
                   change < 0 ? "BITFIELD %b GET i64 128 OVERFLOW SAT INCRBY u63 193 %d"
                              : "BITFIELD %b GET i64 128 INCRBY u63 193 %d",
                   key->text, key->size, change);
}

seen_status sn_shard_take_counted(sn_shard_exchange *exchange, const sn_reply *reply, size_t more) {
    SN_TRY(sn_shard_expect(exchange, reply, SN_ARRAY));
    SN_TRY(sn_reply_expect_integers(reply, 2 + more));
    exchange->count = (uint64_t)reply[2].integer;
    return take_stamp(exchange, (uint64_t)reply[1].integer);
}

static void delta_key(const sn_shard_exchange *exchange, sn_key *key) {
    sn_shard_exchange_key(exchange, key);
    key->size = (size_t)(stpcpy(key->text + key->size, ":delta") - key->text);
}

/* The delta lives only inside the transaction, so no crash can leave it behind. */
uint8_t *sn_write_or_start(const sn_shard_exchange *exchange, sn_writer *writer) {
    sn_key delta;
    delta_key(exchange, &delta);
    size_t size = sn_shard_size(&exchange->layer->geometry);
    sn_write(writer, "MULTI");
    sn_write_start(writer, 1, "SET %b", delta.text, delta.size);
    uint8_t *bytes = sn_write_space(writer, size);
    return bytes != NULL ? (uint8_t *)memset(bytes, 0, size) + SN_HEADER_SIZE : NULL;
}

void sn_write_or_end(const sn_shard_exchange *exchange, sn_writer *writer) {
    sn_key key;
    sn_key delta;
    sn_shard_exchange_key(exchange, &key);
    delta_key(exchange, &delta);
    sn_write(writer, "BITOP OR %b %b %b", key.text, key.size, key.text, key.size, delta.text,
             delta.size);
    sn_write(writer, "DEL %b", delta.text, delta.size);
    sn_write(writer, "EXEC");
}

seen_status sn_shard_take_or(sn_shard_exchange *exchange, const sn_reply *replies,
                             const sn_reply **before) {
    const sn_reply *reply = replies;
    const sn_reply *error = NULL;
    for (int command = 0; command < 5; command++, reply = sn_reply_next(reply)) {
        error = error == NULL && reply->type == SN_ERROR ? reply : error;
    }
    /* Without MULTI the rest ran one by one, so what they read proves nothing. */
    exchange->exchange.doubt |= replies->type == SN_ERROR;
    if (reply->type == SN_ARRAY && reply->size == 4 && error == NULL) {
        *before = sn_reply_next(reply + 1);
        const sn_reply *ored = sn_reply_next(*before);
        exchange->exchange.refused =
            reply[1].type == SN_ERROR || (ored->type == SN_ERROR && (*before)->type != SN_ERROR);
        return SEEN_OK;
    }
    if (reply->type != SN_ERROR && reply->type != SN_NIL && error == NULL) {
        return sn_reply_malformed();
    }
    exchange->exchange.refused = true;
    if (error != NULL && exchange->redis->place->address.path == SN_PATH_BULK) {
        return sn_reply_expect(error, SN_STATUS);
    }
    return SEEN_OK;
}

void sn_shard_remove_stub(const sn_shard_exchange *exchange) {
    if (exchange->stub || exchange->padded) {
        sn_key key;
        sn_shard_exchange_key(exchange, &key);
        sn_remove_stub(exchange->redis, &key, SN_STAMP_AT, exchange->padded);
    }
}
