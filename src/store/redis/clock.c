/* Tells the time by the clock of the root's server. A round trip for each call would be too slow,
 * so the store keeps the offset of that clock from this machine's steady clock, and measures the
 * offset again every few seconds. */
#include "store/redis/clock.h"

#include <stdlib.h>

#include "store/redis/records.h"
#include "util/system.h"

enum {
    OFFSET_MAX_AGE_MS = 10000,
    QUICK_READING_MS = 10,
    MAX_READINGS = 3
};

/* Asks the server of the key's slot. This leaves `time` as it is if the server refuses TIME. */
static seen_status ask_time(sn_redis *redis, const sn_key *key, uint64_t *time) {
    sn_reply *reply;
    SN_TRY(sn_client_call(redis->client, &(sn_exchange){.slot = key->slot}, &reply, "TIME"));
    if (reply->type == SN_ARRAY && reply->size == 2 && reply[1].type == SN_STRING &&
        reply[2].type == SN_STRING) {
        *time = strtoull(reply[1].text, NULL, 10) * 1000 + strtoull(reply[2].text, NULL, 10) / 1000;
    }
    free(reply);
    return SEEN_OK;
}

/* Does without TIME: it gives the key a known expiry, and asks how much time is left. This leaves
 * `time` as it is if the server refuses, or if another worker has just deleted the key. */
static seen_status infer_time(sn_redis *redis, const sn_key *key, uint64_t *time) {
    const uint64_t far_future = UINT64_C(1) << 44;
    sn_exchange exchange = {.slot = key->slot};
    sn_reply *reply;
    SN_TRY(sn_client_call(redis->client, &exchange, &reply, "SET %s 1 PXAT %u", key->text,
                          far_future));
    free(reply);
    SN_TRY(sn_client_call(redis->client, &exchange, &reply, "PTTL %s", key->text));
    if (reply->type == SN_INTEGER && reply->integer > 0) {
        *time = far_future - (uint64_t)reply->integer;
    }
    free(reply);
    return SEEN_OK;
}

/* A reading is behind by as long as its reply took. So a slow reading is taken again, and the
 * largest offset is kept. If the server will not tell the time at all, this machine's is used. */
static seen_status measure_offset(sn_redis *redis, int64_t *offset) {
    sn_key key;
    sn_clock_key(redis, &key);
    bool must_infer = redis->place->address.proxy; /* A proxy does not pass TIME on. */
    bool has_offset = false;
    /* Inferring gets one more try, since the first may only have shown that TIME fails. */
    for (int reading = 0; reading < (must_infer ? MAX_READINGS + 1 : MAX_READINGS); reading++) {
        uint64_t time = 0;
        uint64_t asked_at = sn_steady_ms();
        SN_TRY(must_infer ? infer_time(redis, &key, &time) : ask_time(redis, &key, &time));
        uint64_t answered_at = sn_steady_ms();
        if (time == 0) {
            must_infer = true;
            continue;
        }
        if (!has_offset || (int64_t)(time - answered_at) > *offset) {
            *offset = (int64_t)(time - answered_at);
            has_offset = true;
        }
        if (answered_at - asked_at <= QUICK_READING_MS) {
            break;
        }
    }
    if (!has_offset) {
        *offset = (int64_t)(sn_unix_ms() - sn_steady_ms());
    }
    if (must_infer) {
        (void)sn_key_delete(redis, &key);
    }
    return SEEN_OK;
}

seen_status sn_redis_now(sn_store *store, uint64_t *now) {
    sn_redis *redis = sn_redis_of(store);
    uint64_t read_at = redis->clock_read_at;
    if (read_at == 0 || sn_steady_ms() > read_at + OFFSET_MAX_AGE_MS) {
        int64_t offset = 0;
        SN_TRY(measure_offset(redis, &offset));
        redis->clock_offset = offset;
        redis->clock_read_at = sn_steady_ms();
    }
    *now = sn_steady_ms() + (uint64_t)redis->clock_offset;
    return SEEN_OK;
}
