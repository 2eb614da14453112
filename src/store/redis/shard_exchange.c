/* Writes the commands on a shard's header, and checks their replies. shard_exchange.h explains the
 * header's fields, and why every exchange reads the stamp. */
#include "store/redis/shard_exchange.h"

#include "store/redis/records.h"

/* Commands spell out the fields' offsets. For BITFIELD the stamp is "i64 128", its seal "u8 184",
 * the count "u63 193" and the fence "i64 256". The stamp and the count are bytes 16 to 31. */
_Static_assert(SN_STAMP_AT == 16 && SN_SEAL_AT == 23 && SN_COUNT_AT == 24 && SN_FENCE_AT == 32,
               "the commands on a shard have these offsets");

void sn_shard_exchange_init(sn_shard_exchange *shard, const sn_exchange_ops *ops, sn_redis *redis,
                            const sn_layer *layer, uint32_t number) {
    *shard = (sn_shard_exchange){
        .exchange = {.ops = ops, .slot = sn_shard_slot(redis->id, layer, number)},
        .redis = redis,
        .layer = layer,
        .number = number};
}

void sn_shard_exchange_key(const sn_shard_exchange *shard, sn_key *key) {
    sn_shard_key(shard->redis, shard->redis->id, shard->layer, shard->number, key);
}

void sn_shard_exchange_writes(sn_shard_exchange *shard, size_t bytes) {
    shard->exchange.durable = true;
    shard->exchange.replicated = (uint32_t)bytes;
    shard->exchange.replicas =
        sn_capabilities_at(shard->redis->place, shard->exchange.slot)->replicas;
}

void sn_shard_remove_stub(const sn_shard_exchange *shard) {
    if (shard->made_stub || shard->padded) {
        sn_key key;
        sn_shard_exchange_key(shard, &key);
        sn_remove_stub(shard->redis, &key, SN_STAMP_AT, shard->padded);
    }
}

/* ---- Checking replies ---- */

seen_status sn_shard_lost(const sn_shard_exchange *shard, const char *problem) {
    sn_key key;
    sn_shard_exchange_key(shard, &key);
    sn_set_message("(key %s) %s", key.text, problem);
    return sn_store_lost_shard(&shard->redis->store, shard->layer, shard->number,
                               seen_last_error());
}

const char *sn_stamp_problem(const sn_shard_exchange *shard, uint64_t stamp) {
    uint64_t expected = sn_shard_stamp(shard->redis->id, shard->layer->number, shard->number);
    if (sn_stamp_matches(stamp, expected)) {
        return NULL;
    }
    return sn_stamp_matches(stamp, 0) ? "is missing" : "was replaced";
}

seen_status sn_shard_expect(const sn_shard_exchange *shard, const sn_reply *reply,
                            sn_reply_type type) {
    if (reply->type != type && sn_reply_is_error(reply, "WRONGTYPE")) {
        return sn_shard_lost(shard, "was replaced");
    }
    if (sn_reply_is_error(reply, "ERR") &&
        (strstr(reply->text, "offset") != NULL || strstr(reply->text, "proto-max") != NULL)) {
        return sn_fail(SEEN_ERR_UNSUPPORTED,
                       "Redis refuses a shard's size: raise proto-max-bulk-len to 4mb or more");
    }
    return sn_reply_expect(reply, type);
}

/* Fails unless `stamp` is this shard's, and takes the seal from it. A durable exchange always
 * writes, so if it finds a stamp of zeros, it has made a stub. */
static seen_status check_stamp(sn_shard_exchange *shard, uint64_t stamp) {
    const char *problem = sn_stamp_problem(shard, stamp);
    shard->made_stub = shard->exchange.durable && sn_stamp_matches(stamp, 0);
    shard->sealed = sn_stamp_sealed(stamp);
    return problem != NULL ? sn_shard_lost(shard, problem) : SEEN_OK;
}

/* `bytes` are the stamp and then the count, or NULL if the key was too short to have them. */
static seen_status decode_stamp_and_count(sn_shard_exchange *shard, const char *bytes) {
    if (bytes == NULL) {
        return check_stamp(shard, 0);
    }
    SN_TRY(check_stamp(shard, sn_get((const uint8_t *)bytes, 8)));
    shard->count = sn_get((const uint8_t *)bytes + SN_COUNT_AT - SN_STAMP_AT, 8);
    return SEEN_OK;
}

/* ---- Commands on the header ---- */

void sn_write_header_read(sn_writer *writer, const sn_key *key, bool fence) {
    sn_write(writer,
             fence ? "BITFIELD %b GET i64 128 GET u63 193 INCRBY i64 256 1" : "GETRANGE %b 16 31",
             key->text, key->size);
}

seen_status sn_shard_decode_header(sn_shard_exchange *shard, const sn_reply *reply) {
    if (reply->type == SN_ARRAY) { /* The command raised the fence. */
        return sn_shard_decode_bitfield(shard, reply, 1);
    }
    SN_TRY(sn_shard_expect(shard, reply, SN_STRING));
    return decode_stamp_and_count(shard, reply->size >= 16 ? reply->text : NULL);
}

seen_status sn_shard_decode_whole(sn_shard_exchange *shard, const sn_reply *reply,
                                  uint8_t **blocks) {
    if (reply->type != SN_NIL) {
        SN_TRY(sn_shard_expect(shard, reply, SN_STRING));
    }
    SN_TRY(decode_stamp_and_count(shard, reply->size >= SN_HEADER_SIZE ? reply->text + SN_STAMP_AT
                                                                       : NULL));
    size_t size = sn_shard_size(&shard->layer->geometry);
    if (reply->size != size) {
        /* An exchange with several keys goes on to OR in a delta, which has the full length. */
        shard->padded = shard->exchange.spans_keys && reply->size < size;
        return sn_shard_lost(shard, "has the wrong length");
    }
    *blocks = (uint8_t *)reply->text + SN_HEADER_SIZE;
    return SEEN_OK;
}

/* A fall stops at 0, since a clear may have reset the count after it was raised. */
void sn_write_count_change(sn_writer *writer, const sn_key *key, int64_t change,
                           size_t more_fields) {
    sn_write_start(writer, 4 * more_fields,
                   change < 0 ? "BITFIELD %b GET i64 128 OVERFLOW SAT INCRBY u63 193 %d"
                              : "BITFIELD %b GET i64 128 INCRBY u63 193 %d",
                   key->text, key->size, change);
}

seen_status sn_shard_decode_bitfield(sn_shard_exchange *shard, const sn_reply *reply,
                                     size_t more_fields) {
    SN_TRY(sn_shard_expect(shard, reply, SN_ARRAY));
    SN_TRY(sn_reply_expect_integers(reply, 2 + more_fields));
    shard->count = (uint64_t)reply[2].integer;
    return check_stamp(shard, (uint64_t)reply[1].integer);
}

/* If an earlier attempt may have made the change, this attempt only reads the header. */
void sn_encode_count_change(sn_exchange *exchange, sn_writer *writer) {
    const sn_shard_exchange *shard = (sn_shard_exchange *)exchange;
    sn_key key;
    sn_shard_exchange_key(shard, &key);
    sn_write_count_change(writer, &key, exchange->in_doubt ? 0 : shard->count_change, 0);
}

static seen_status decode_count_change(sn_exchange *exchange, const sn_reply *reply) {
    sn_shard_exchange *shard = (sn_shard_exchange *)exchange;
    seen_status status = sn_shard_decode_bitfield(shard, reply, 0);
    /* This exchange writes even when it is not durable. */
    shard->made_stub = status == SEEN_ERR_LOST && reply->type == SN_ARRAY &&
                       sn_stamp_matches((uint64_t)reply[1].integer, 0);
    return status;
}

const sn_exchange_ops sn_count_change_ops = {sn_encode_count_change, decode_count_change};
