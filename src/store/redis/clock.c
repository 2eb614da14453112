#include "store/redis/clock.h"

#include <stdlib.h>

#include "store/redis/records.h"
#include "util/system.h"

enum {
    MAX_AGE_MS = 10000,
    /* A reading is behind by as long as its reply took, so a slow one is taken again. */
    QUICK_MS = 10,
    READINGS = 3
};

/* Each of these leaves `time` at 0 if the server will not tell. */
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

/* Where TIME is not to be had, the time left on a key with a known expiry tells it as well. */
static seen_status infer_time(sn_redis *redis, const sn_key *key, uint64_t *time) {
    const uint64_t far_future = UINT64_C(1) << 44;
    sn_exchange exchange = {.slot = key->slot};
    sn_reply *reply;
    SN_TRY(sn_client_call(redis->client, &exchange, &reply, "SET %s 1 PXAT %u", key->text,
                          far_future));
    free(reply);
    SN_TRY(sn_client_call(redis->client, &exchange, &reply, "PTTL %s", key->text));
    if (reply->type == SN_INTEGER && reply->integer > 0) { /* another worker may have deleted it */
        *time = far_future - (uint64_t)reply->integer;
    }
    free(reply);
    return SEEN_OK;
}

static seen_status read_offset(sn_redis *redis, int64_t *offset) {
    sn_key key;
    sn_key_beside_root(redis, &key, ":clock");
    bool infer = redis->place->address.proxy;
    bool known = false;
    for (int reading = 0; reading < READINGS + infer; reading++) {
        uint64_t time = 0;
        uint64_t asked_at = sn_steady_ms();
        SN_TRY((infer ? infer_time : ask_time)(redis, &key, &time));
        uint64_t answered_at = sn_steady_ms();
        infer |= time == 0;
        if (time != 0 && (!known || (int64_t)(time - answered_at) > *offset)) {
            *offset = (int64_t)(time - answered_at);
            known = true;
        }
        if (time != 0 && answered_at - asked_at <= QUICK_MS) {
            break;
        }
    }
    if (!known) {
        *offset = (int64_t)(sn_unix_ms() - sn_steady_ms());
    }
    if (infer) {
        (void)sn_key_delete(redis, &key);
    }
    return SEEN_OK;
}

seen_status sn_redis_now(sn_store *store, uint64_t *now) {
    sn_redis *redis = sn_redis_of(store);
    uint64_t read_at = redis->clock_read_at;
    if (read_at == 0 || sn_steady_ms() > read_at + MAX_AGE_MS) {
        int64_t offset = 0;
        SN_TRY(read_offset(redis, &offset));
        redis->clock_offset = offset;
        redis->clock_read_at = sn_steady_ms();
    }
    *now = sn_steady_ms() + (uint64_t)redis->clock_offset;
    return SEEN_OK;
}
