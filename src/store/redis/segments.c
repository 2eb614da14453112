/* Reads, closes and deletes the segments of release 1.1's log; see segments.h. */
#include "store/redis/segments.h"

#include <stdlib.h>

#include "store/redis/records.h"

bool sn_root_admits_old_workers(sn_store *store) {
    return sn_redis_of(store)->root[SN_VERSION_AT] < SN_FORMAT_VERSION;
}

seen_status sn_segment_read(sn_store *store, uint64_t segment, size_t from, uint8_t *bytes,
                            size_t *size) {
    sn_redis *redis = sn_redis_of(store);
    sn_key key;
    sn_segment_key(redis, redis->id, segment, &key);
    size_t most = *size;
    *size = 0;
    sn_reply *reply;
    SN_TRY(sn_client_call(redis->client, &(sn_exchange){.slot = key.slot}, &reply,
                          "GETRANGE %s %u %u", key.text, (uint64_t)from,
                          (uint64_t)(from + most - 1)));
    seen_status status = SEEN_OK;
    if (reply->type == SN_STRING && reply->size <= most) {
        *size = reply->size;
        memcpy(bytes, reply->text, reply->size);
    } else if (reply->type == SN_STRING) {
        status = sn_reply_malformed();
    } else if (!sn_reply_is_error(reply, "WRONGTYPE")) {
        status = sn_reply_expect(reply, SN_STRING);
    }
    free(reply);
    return status;
}

seen_status sn_segment_append(sn_store *store, uint64_t segment, const uint8_t *bytes,
                              size_t size) {
    sn_redis *redis = sn_redis_of(store);
    sn_key key;
    sn_segment_key(redis, redis->id, segment, &key);
    sn_reply *reply;
    SN_TRY(sn_client_call(redis->client, &(sn_exchange){.slot = key.slot, .durable = true}, &reply,
                          "APPEND %s %b", key.text, bytes, size));
    seen_status status = sn_reply_expect(reply, SN_INTEGER);
    /* A real segment has a header, so a key with nothing but these bytes has just been created. */
    bool made_stub = status == SEEN_OK && (uint64_t)reply->integer == size;
    free(reply);
    return made_stub ? sn_key_delete(redis, &key) : status;
}

seen_status sn_segments_delete(sn_store *store, uint64_t first, uint64_t last) {
    sn_redis *redis = sn_redis_of(store);
    sn_key key;
    for (uint64_t segment = first; segment <= last; segment++) {
        sn_segment_key(redis, redis->id, segment, &key);
        SN_TRY(sn_key_delete(redis, &key));
    }
    sn_progress_key(redis, &key);
    return sn_key_delete(redis, &key);
}

/* Runs a command on a key that never exists, and that the command does not create. */
static seen_status probe(sn_redis *redis, const char *command) {
    sn_key key;
    sn_segment_key(redis, redis->id, UINT64_MAX, &key);
    sn_reply *reply;
    SN_TRY(
        sn_client_call(redis->client, &(sn_exchange){.slot = key.slot}, &reply, command, key.text));
    bool is_refused = reply->type == SN_ERROR &&
                      !sn_reply_is_error(reply, "ERR The XGROUP subcommand requires the key");
    seen_status status = is_refused ? sn_reply_expect(reply, SN_STATUS) : SEEN_OK;
    free(reply);
    return status;
}

/* A server before 6.2 has streams, but knows neither NOMKSTREAM nor MINID, and refuses both. */
seen_status sn_probe_streams(sn_store *store) {
    sn_redis *redis = sn_redis_of(store);
    SN_TRY(probe(redis, "XADD %s NOMKSTREAM * probe 1"));
    SN_TRY(probe(redis, "XRANGE %s - +"));
    SN_TRY(probe(redis, "XREVRANGE %s + -"));
    SN_TRY(probe(redis, "XTRIM %s MINID 1"));
    if (redis->waits_for_replicas) {
        SN_TRY(probe(redis, "XGROUP CREATE %s probe 0"));
        SN_TRY(probe(redis, "XGROUP SETID %s probe 0"));
    }
    return SEEN_OK;
}
