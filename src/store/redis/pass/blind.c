/* Lets the add of a single item take one round trip on the plain path.
 *
 * That path normally reads first, so that a repeat costs no write, and a new item then takes two
 * round trips. While a handle's single items are often new, it writes *blind* instead: with no
 * read, it sets all of the item's bits and raises the shard's count.
 *
 * If the item was a repeat after all, the count is now too high by one. The correction is
 * *deferred*: it goes with the handle's next round trip, so that the repeat takes only one too. */
#include "store/redis/pass/internal.h"
#include "store/redis/pass/pass.h"
#include "util/system.h"

/* ---- Deciding whether to write blind ---- */

enum {
    MIN_NEW_SHARE = SN_WHOLE_SHARE / 4, /* of single items, for blind writes to pay */
    AVERAGED_ITEMS = 16                 /* each item has this fraction of the moving average */
};

/* A quota can be kept only by reading the count first, so only a fixed filter's first layer is
 * written blind. The wait for replicas would not cover a deferred correction. A write to a missing
 * shard makes a stub, which cannot be deleted safely through a proxy. In a Cluster, a deferred
 * correction for a master that is down would fail a later call that does not need that master. */
static bool blind_is_allowed(const sn_redis *redis, const sn_pass *pass) {
    return pass->add && pass->count == 1 && !pass->has_shard_quotas && !redis->waits_for_replicas &&
           !redis->place->address.proxy && !sn_client_is_cluster(redis->client);
}

/* `recent_items` is a small cache of the items that this handle has added singly. Such an item is
 * surely a repeat, so it is read first, and is left out of the moving average. */
static _Atomic uint32_t *cache_entry(sn_redis *redis, sn_hash hash) {
    return &redis->blind.recent_items[hash.bits % SN_RECENT_ITEMS];
}

static uint32_t fingerprint(sn_hash hash) {
    return (uint32_t)(hash.bits >> 32);
}

static bool is_recent(sn_redis *redis, sn_hash hash) {
    return *cache_entry(redis, hash) == fingerprint(hash);
}

bool sn_should_write_blind(sn_redis *redis, const sn_pass *pass) {
    return blind_is_allowed(redis, pass) &&
           SN_WHOLE_SHARE - redis->blind.repeat_share >= MIN_NEW_SHARE &&
           !is_recent(redis, pass->hashes[0]);
}

void sn_blind_learn(sn_redis *redis, const sn_pass *pass, seen_status status) {
    if (!blind_is_allowed(redis, pass) || is_recent(redis, pass->hashes[0])) {
        return;
    }
    if (status != SEEN_OK) {
        /* Read first until several items have been new again, since a server that refuses writes
         * may still answer repeats. */
        redis->blind.repeat_share = SN_WHOLE_SHARE;
        return;
    }
    uint32_t share = redis->blind.repeat_share;
    share -= share / AVERAGED_ITEMS;
    if (pass->answers[0] != SEEN_NEW) {
        share += SN_WHOLE_SHARE / AVERAGED_ITEMS;
    }
    redis->blind.repeat_share = (uint32_t)sn_min(share, SN_WHOLE_SHARE);
    *cache_entry(redis, pass->hashes[0]) = fingerprint(pass->hashes[0]);
}

/* ---- The deferred correction ---- */

/* Moves the correction from state `from` to SN_CORRECTION_LOCKED. Only one thread can succeed. */
static bool lock_correction(sn_deferred_correction *deferred, sn_correction_state from) {
    return deferred->state == from &&
           atomic_compare_exchange_strong(&deferred->state, &from, SN_CORRECTION_LOCKED);
}

bool sn_defer_correction(sn_redis *redis, const sn_layer *layer, uint32_t shard) {
    sn_deferred_correction *deferred = &redis->blind.correction;
    if (!lock_correction(deferred, SN_NO_CORRECTION)) {
        return false;
    }
    deferred->layer = *layer;
    deferred->shard = shard;
    deferred->process = sn_process_id();
    deferred->state = SN_CORRECTION_WAITING;
    return true;
}

/* No reply fails the round trip that the correction goes with, since a count that stays too high by
 * one changes no answer. A stamp of zeros means that the command has made a stub. */
static seen_status decode_correction(sn_exchange *exchange, const sn_reply *reply) {
    ((sn_shard_exchange *)exchange)->made_stub =
        reply->type == SN_ARRAY && reply->size == 2 && reply[1].integer == 0;
    return SEEN_OK;
}

bool sn_take_deferred_correction(sn_redis *redis, sn_correction_exchange *correction,
                                 sn_exchanges *exchanges) {
    static const sn_exchange_ops operations = {sn_encode_count_change, decode_correction};
    sn_deferred_correction *deferred = &redis->blind.correction;
    /* After a fork, the correction and the connections are the parent's. The child sends nothing,
     * and leaves its copy of the correction locked. */
    if (!lock_correction(deferred, SN_CORRECTION_WAITING) || deferred->process != sn_process_id()) {
        return false;
    }
    correction->layer = deferred->layer;
    sn_shard_exchange_init(&correction->shard, &operations, redis, &correction->layer,
                           deferred->shard);
    correction->shard.count_change = -1;
    deferred->state = SN_NO_CORRECTION;
    sn_exchanges_push(exchanges, &correction->shard.exchange);
    return true;
}

void sn_send_deferred_correction(sn_redis *redis) {
    sn_correction_exchange correction;
    sn_exchanges exchanges = {0};
    if (sn_take_deferred_correction(redis, &correction, &exchanges)) {
        (void)sn_client_try(redis->client, exchanges);
        sn_shard_remove_stub(&correction.shard);
    }
}
