#include "store/redis/batch/blind.h"

/* Of the share of single items that were new, in 256ths. */
enum {
    WORTH_WRITING = 64,
    WEIGHT = 16 /* the last item counts for one part in so many */
};

/* A write to a missing shard makes a key, which cannot be deleted safely through a proxy. In a
 * Cluster, a refund to a master that is down would fail a call that does not need that master. */
static bool applies(const sn_redis *redis, const sn_pass *pass) {
    return pass->add && pass->count == 1 && !pass->bounded && !redis->durable &&
           !redis->place->address.proxy && !sn_client_is_cluster(redis->client);
}

static _Atomic uint32_t *seat_of(sn_redis *redis, sn_hash hash) {
    return &redis->blind.recent[hash.bits % SN_RECENT_SINGLES];
}

static bool is_recent(sn_redis *redis, sn_hash hash) {
    return *seat_of(redis, hash) == hash.bits >> 32;
}

bool sn_blind_choose(sn_redis *redis, const sn_pass *pass) {
    return applies(redis, pass) && 256 - redis->blind.repeat_share >= WORTH_WRITING &&
           !is_recent(redis, pass->hashes[0]);
}

/* A server that refuses writes may still answer for repeats. */
void sn_blind_learn(sn_redis *redis, const sn_pass *pass, seen_status status) {
    if (!applies(redis, pass) || is_recent(redis, pass->hashes[0])) {
        return;
    }
    uint32_t share = redis->blind.repeat_share;
    share = share - share / WEIGHT + (pass->answers[0] == SEEN_NEW ? 0 : 256 / WEIGHT);
    redis->blind.repeat_share = status == SEEN_OK ? (uint32_t)sn_min(share, 256) : 256;
    if (status == SEEN_OK) {
        *seat_of(redis, pass->hashes[0]) = (uint32_t)(pass->hashes[0].bits >> 32);
    }
}
