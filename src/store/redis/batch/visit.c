/* Takes a batch through its layers. */
#include <stdlib.h>

#include "store/redis/batch/visitor.h"
#include "util/system.h"

enum {
    /* Up to this many lookups go to all layers at once. More go layer by layer, each sparing the
     * next. */
    AT_ONCE = 1 << 15,
    /* In a Cluster, checking the root with every batch would make a hot spot of its server. */
    ROOT_PERIOD_MS = 100,
    MODULE_PERIOD_MS = 2000
};

static seen_status finish_in_last(sn_visitor *v, sn_sheet *sheet) {
    sn_visit *visit = v->visit;
    seen_status status = SEEN_OK;
    if (visit->add) {
        status = sn_write_absent(v, sheet);
    }
    for (size_t i = 0; !visit->add && i < visit->count; i++) {
        visit->answers[i] = visit->answers[i] == SEEN_SKIPPED ? SEEN_NEW : visit->answers[i];
    }
    for (size_t g = 0; g < sheet->group_count; g++) {
        const sn_group *group = &sheet->groups[g];
        visit->stale |= group->sealed;
        visit->counted_shards += group->counted;
        visit->counted_items += group->stored;
    }
    return status;
}

static seen_status visit_layers(sn_visitor *v, size_t first, size_t count) {
    sn_sheet sheets[SN_MAX_LAYERS];
    size_t filled = 0;
    seen_status status = SEEN_OK;
    for (; filled < count && status == SEEN_OK; filled++) {
        status =
            sn_sheet_fill(v->redis, &sheets[filled], &v->visit->layers[first + filled], v->visit);
    }
    if (status == SEEN_OK) {
        status = sn_look(v, sheets, count);
    }
    if (status == SEEN_OK && count > 0 && first + count == v->visit->layer_count) {
        status = finish_in_last(v, &sheets[count - 1]);
    }
    while (filled > 0) {
        sn_sheet_free(v->redis, &sheets[--filled]);
    }
    return status;
}

static bool root_check_due(sn_redis *redis) {
    if (!sn_client_is_cluster(redis->client)) {
        return true;
    }
    uint64_t now = sn_steady_ms();
    bool due = now >= redis->root_checked_at + ROOT_PERIOD_MS;
    if (due) {
        redis->root_checked_at = now;
    }
    return due;
}

seen_status sn_redis_visit(sn_store *store, sn_visit *visit) {
    sn_redis *redis = sn_redis_of(store);
    sn_visitor v = {.redis = redis, .visit = visit, .root_due = root_check_due(redis)};
    sn_probe_module(redis, visit->count > SN_FEW ? MODULE_PERIOD_MS : 30 * MODULE_PERIOD_MS);
    /* Only a worker that writes much could outrun the replicas, so only it asks about them. */
    if (visit->add &&
        atomic_fetch_add(&redis->unprobed_items, visit->count) + visit->count >= SN_LARGE_BATCH) {
        redis->unprobed_items = 0;
        sn_probe_load(redis);
    }
    size_t last = visit->layer_count - 1;
    size_t first_at_once = visit->count * visit->layer_count <= AT_ONCE ? 0 : last;
    seen_status status = SEEN_OK;
    for (size_t layer = first_at_once; layer-- > 0 && status == SEEN_OK;) {
        status = visit_layers(&v, layer, 1);
    }
    if (status == SEEN_OK) {
        status = visit_layers(&v, first_at_once, last + 1 - first_at_once);
    }
    if (status != SEEN_OK) {
        redis->root_checked_at = 0;
    }
    free(v.tasks);
    return status;
}
