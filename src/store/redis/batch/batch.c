#include "store/redis/batch/batch.h"

#include <stdlib.h>

#include "core/copies.h"
#include "place/probes.h"
#include "store/redis/batch/blind.h"
#include "store/redis/batch/capacity.h"
#include "store/redis/batch/read.h"
#include "store/redis/batch/write.h"
#include "store/redis/keys.h"
#include "store/redis/open_leases.h"
#include "util/system.h"

enum {
    /* Up to this many lookups go to all layers at once. More go layer by layer, each sparing the
     * next. */
    AT_ONCE = 1 << 15,
    /* In a Cluster, checking the root with every batch would make a hot spot of its server, unless
     * leases do so already. */
    ROOT_PERIOD_MS = 100,
    MODULE_PERIOD_MS = 2000,
    LARGE_BATCH = 4096
};

static seen_status finish_in_last(sn_batch *batch, sn_grouped *items) {
    sn_pass *pass = batch->pass;
    seen_status status = SEEN_OK;
    if (pass->add) {
        status = sn_write_absent(batch, items);
    }
    for (size_t i = 0; !pass->add && i < pass->count; i++) {
        pass->answers[i] = pass->answers[i] == SEEN_SKIPPED ? SEEN_NEW : pass->answers[i];
    }
    for (size_t g = 0; g < items->group_count; g++) {
        const sn_group *group = &items->groups[g];
        pass->stale |= group->sealed;
        if (group->counted) {
            sn_store_track_count(&batch->redis->store, pass, items->layer, group->shard,
                                 group->found, group->stored);
        }
        pass->counted_shards += group->counted;
        pass->counted_items += group->stored;
    }
    sn_capacity_note(batch, items);
    return status;
}

static seen_status pass_layers(sn_batch *batch, size_t first, size_t count) {
    sn_grouped layers[SN_MAX_LAYERS];
    size_t filled = 0;
    seen_status status = SEEN_OK;
    for (; filled < count && status == SEEN_OK; filled++) {
        status = sn_group_items(batch->redis, &layers[filled], &batch->pass->layers[first + filled],
                                batch->pass);
    }
    if (status == SEEN_OK) {
        status = sn_read_present(batch, layers, count);
    }
    if (status == SEEN_OK && count > 0 && first + count == batch->pass->layer_count) {
        status = finish_in_last(batch, &layers[count - 1]);
    }
    while (filled > 0) {
        sn_grouped_free(batch->redis, &layers[--filled]);
    }
    return status;
}

static bool root_master_is_failing(sn_redis *redis) {
    sn_key root;
    sn_root_key(redis, redis->binding, &root);
    return sn_client_is_failing(redis->client, root.slot);
}

/* The root's master must not hold up the items of the others. Their shards' tokens and seals still
 * show a filter that was dropped or has grown. */
static bool root_check_due(sn_redis *redis, const sn_pass *pass) {
    if (!sn_client_is_cluster(redis->client)) {
        return true;
    }
    uint64_t now = sn_steady_ms();
    bool due = (now >= redis->root_checked_at + ROOT_PERIOD_MS ||
                (pass->add && sn_leases_are_recent(redis))) &&
               !root_master_is_failing(redis);
    if (due) {
        redis->root_checked_at = now;
    }
    return due;
}

static seen_status run_pass(sn_redis *redis, sn_pass *pass, bool *was_blind) {
    sn_batch batch = {.redis = redis,
                      .pass = pass,
                      .began_in = sn_client_epoch(redis->client),
                      .root_due = root_check_due(redis, pass)};
    sn_probe_module(redis->place, pass->count > SN_FEW ? MODULE_PERIOD_MS : 30 * MODULE_PERIOD_MS);
    /* Only a worker that writes much could outrun the replicas, so only it asks about them. */
    if (pass->add &&
        atomic_fetch_add(&redis->place->unprobed_items, pass->count) + pass->count >= LARGE_BATCH) {
        redis->place->unprobed_items = 0;
        sn_probe_load(redis->place);
    }
    sn_capacity_begin(&batch);
    batch.blind = !batch.reads_first && sn_blind_choose(redis, pass);
    size_t last = pass->layer_count - 1;
    size_t first_at_once = pass->count * pass->layer_count <= AT_ONCE ? 0 : last;
    seen_status status = SEEN_OK;
    for (size_t layer = first_at_once; layer-- > 0 && status == SEEN_OK;) {
        status = pass_layers(&batch, layer, 1);
    }
    if (status == SEEN_OK) {
        status = pass_layers(&batch, first_at_once, last + 1 - first_at_once);
    }
    for (size_t i = 0; batch.outage.status != SEEN_OK && i < pass->count; i++) {
        pass->answers[i] = pass->answers[i] == SN_UNREAD ? SEEN_SKIPPED : pass->answers[i];
    }
    status = status == SEEN_OK ? sn_failure_restore(&batch.outage) : status;
    if (status != SEEN_OK) {
        redis->root_checked_at = 0;
    }
    sn_capacity_end(&batch, status);
    if (pass->add && pass->count >= LARGE_BATCH && status == SEEN_OK) {
        redis->new_share = (uint32_t)(batch.won * 256 / pass->count);
    }
    free(batch.slices);
    sn_blind_learn(redis, pass, status);
    *was_blind = batch.blind;
    return status;
}

/* A copy comes after its first, so to an add it is a repeat. */
static seen_answer answer_of_copy(const sn_pass *pass, size_t first) {
    bool added = pass->answers[first] == SEEN_NEW || sn_pass_wrote_to_sealed(pass, first);
    return pass->add && added ? SEEN_OLD : pass->answers[first];
}

static seen_status run_without_copies(sn_redis *redis, sn_pass *pass, bool *was_blind) {
    uint16_t firsts[SN_MAX_COPIES_BATCH];
    size_t count = pass->count;
    if (count < 2 || count > SN_MAX_COPIES_BATCH ||
        sn_find_copies(pass->hashes, count, firsts) == 0) {
        return run_pass(redis, pass, was_blind);
    }
    for (size_t i = 0; i < count; i++) {
        bool waits = firsts[i] != i && pass->answers[i] == SEEN_SKIPPED;
        pass->answers[i] = waits ? SN_COPY : pass->answers[i];
    }
    seen_status status = run_pass(redis, pass, was_blind);
    for (size_t i = 0; i < count; i++) {
        if (pass->answers[i] == SN_COPY) {
            pass->answers[i] = answer_of_copy(pass, firsts[i]);
        }
    }
    return status;
}

/* At maxmemory even a write that takes no memory is refused. Items that cannot be recorded have no
 * use for their leases, and ending those may make the room. */
seen_status sn_redis_pass(sn_store *store, sn_pass *pass) {
    sn_redis *redis = sn_redis_of(store);
    bool was_blind;
    seen_status status = run_without_copies(redis, pass, &was_blind);
    if (was_blind && (status == SEEN_ERR_FULL || status == SEEN_ERR_DENIED)) {
        status = run_pass(redis, pass, &was_blind); /* a repeat needs no write */
    }
    if (status != SEEN_ERR_FULL || redis->leased_until == 0) {
        return status;
    }
    SN_TRY(sn_end_leases(redis, pass->hashes, pass->count));
    pass->counted_shards = pass->counted_items = 0;
    return run_without_copies(redis, pass, &was_blind);
}
