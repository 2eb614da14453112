/* Work on whole filters, a shard at a time: clear, copy and merge. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "core/kernel.h"
#include "core/sizing.h"
#include "filter/filter.h"
#include "util/error.h"
#include "util/system.h"

typedef struct transfer {
    seen_filter *from;
    seen_filter *to;
    seen_progress_fn progress;
    void *context;
    uint64_t done;
    uint64_t total;
    uint8_t *source; /* one shard's blocks each */
    uint8_t *target;
    uint64_t items; /* in the union of the layers being merged */
    sn_view from_view;
    sn_view to_view;
} transfer;

/* `to` is NULL where the target has no such layer yet. */
typedef seen_status shard_step(transfer *t, const sn_layer *from, const sn_layer *to,
                               uint32_t shard);

static seen_status begin(transfer *t, int passes) {
    SN_TRY(sn_view_live(t->from, &t->from_view));
    for (size_t i = 0; i < t->from_view.count; i++) {
        t->total += sn_layer_size(&t->from_view.layers[i].geometry) * (uint64_t)passes;
    }
    t->source = calloc(2, SN_MAX_SHARD);
    if (t->source == NULL) {
        return sn_out_of_memory();
    }
    t->target = t->source + SN_MAX_SHARD;
    return SEEN_OK;
}

static seen_status each_shard(transfer *t, const sn_layer *from, const sn_layer *to,
                              shard_step *step) {
    for (uint32_t shard = 0; shard < from->geometry.shards; shard++) {
        seen_status status = step(t, from, to, shard);
        /* What expires meanwhile is no loss. */
        if (status == SEEN_ERR_LOST &&
            (sn_layer_retired(t->from, from) || (to != NULL && sn_layer_retired(t->to, to)))) {
            return SEEN_OK;
        }
        SN_TRY(status);
        t->done += sn_shard_size(&from->geometry);
        if (t->progress != NULL && t->progress(t->context, t->done, t->total) != 0) {
            return sn_fail(SEEN_ERR_CANCELLED, "cancelled");
        }
    }
    return SEEN_OK;
}

static seen_status read_shard(seen_filter *filter, const sn_layer *layer, uint32_t shard,
                              uint8_t *blocks, uint64_t *count) {
    return filter->store->ops->read_shard(filter->store, layer, shard, blocks, count);
}

/* ---- Clear ---- */

static seen_status clear_shard(transfer *t, const sn_layer *from, const sn_layer *to,
                               uint32_t shard) {
    (void)to;
    return t->from->store->ops->write_shard(t->from->store, from, shard, t->source, 0);
}

seen_status seen_clear(seen_filter *filter) {
    SN_TRY(sn_filter_ready(filter, true));
    transfer t = {.from = filter};
    seen_status status = begin(&t, 1);
    for (size_t i = 0; i < t.from_view.count && status == SEEN_OK; i++) {
        status = each_shard(&t, &t.from_view.layers[i], NULL, clear_shard);
    }
    if (status == SEEN_OK) {
        atomic_store(&filter->over_capacity, false);
    }
    free(t.source);
    return status;
}

/* ---- Copy ---- */

static seen_status copy_shard(transfer *t, const sn_layer *from, const sn_layer *to,
                              uint32_t shard) {
    uint64_t count;
    uint64_t stored_count;
    SN_TRY(read_shard(t->from, from, shard, t->source, &count));
    SN_TRY(t->to->store->ops->write_shard(t->to->store, to, shard, t->source, count));
    SN_TRY(read_shard(t->to, to, shard, t->target, &stored_count));
    if (stored_count != count || memcmp(t->source, t->target, sn_blocks_size(&to->geometry)) != 0) {
        return sn_fail(SEEN_ERR_IO,
                       "shard %" PRIu32 " of the copy at %s did not read back as written", shard,
                       t->to->address.display);
    }
    return SEEN_OK;
}

/* A server that is short of memory may have evicted early shards to take later ones. */
static seen_status check_whole(seen_filter *filter) {
    seen_info info = {.size = sizeof info};
    return seen_inspect(filter, SEEN_DETAIL_COUNTS, &info, NULL, NULL);
}

static seen_status fill_and_publish(transfer *t, bool overwrite) {
    sn_store *store = t->to->store;
    for (size_t i = 0; i < t->from_view.count; i++) {
        const sn_layer *from = &t->from_view.layers[i];
        SN_TRY(sn_chain_append(t->to, &t->to_view, from));
        SN_TRY(each_shard(t, from, sn_last_layer(&t->to_view), copy_shard));
    }
    if (t->from_view.count == 0) { /* all has expired, but a filter needs a layer */
        uint64_t now;
        SN_TRY(sn_filter_now(t->from, &now));
        SN_TRY(sn_chain_extend(t->to, &t->to_view, now));
    }
    SN_TRY(check_whole(t->to));
    return store->ops->publish(store, overwrite);
}

static seen_status check_destination(seen_filter *to, bool overwrite) {
    seen_status status = to->store->ops->open(to->store, &to->root);
    bool occupied = status == SEEN_OK || status == SEEN_ERR_LOST ||
                    (status == SEEN_ERR_FORMAT && !to->store->foreign);
    if (occupied) {
        return overwrite ? SEEN_OK : sn_store_exists(to->store);
    }
    return status == SEEN_ERR_NOT_FOUND ? SEEN_OK : status;
}

static seen_status copy(transfer *t, seen_options *options, bool overwrite) {
    seen_filter *to = t->to;
    uint64_t max_size = options->max_size;
    options->max_size = 0;
    SN_TRY(sn_match_options(t->from, options));
    SN_TRY(check_destination(to, overwrite));
    if (to->root.id == t->from->root.id &&
        strcmp(to->address.display, t->from->address.display) == 0 && max_size == 0) {
        return sn_fail(SEEN_ERR_ARGUMENT, "cannot copy %s onto itself", to->address.display);
    }
    SN_TRY(begin(t, 1));
    to->test_clock = t->from->test_clock;
    to->root = t->from->root;
    to->root.max_size = max_size != 0 ? max_size : to->root.max_size;
    SN_TRY(sn_check_max_size(&to->root));
    SN_TRY(sn_random(&to->root.id));
    SN_TRY(to->store->ops->create(to->store, &to->root, true));
    sn_failure failure = {0};
    sn_failure_keep(&failure, to->store->ops->check_room(to->store, t->total));
    if (failure.status == SEEN_OK) {
        sn_failure_keep(&failure, fill_and_publish(t, overwrite));
    }
    if (failure.status != SEEN_OK) {
        (void)to->store->ops->destroy(to->store);
    }
    return sn_failure_restore(&failure);
}

seen_status seen_copy(seen_filter *from, const char *to, const seen_options *options, int overwrite,
                      seen_progress_fn progress, void *context) {
    seen_options checked;
    SN_TRY(sn_filter_ready(from, false));
    SN_TRY(sn_read_options(options, &checked));
    checked.flags &= ~(uint32_t)SEEN_READ_ONLY;
    transfer t = {.from = from, .progress = progress, .context = context};
    SN_TRY(sn_filter_new(to, &checked, &t.to));
    seen_status status = copy(&t, &checked, overwrite != 0);
    free(t.source);
    seen_close(t.to);
    return status;
}

/* ---- Merge ---- */

static seen_status check_parameters(const seen_filter *from, const seen_filter *into) {
    const seen_filter *pair[] = {into, from, into};
    for (size_t i = 0; i < 2; i++) { /* both ways, since an unset parameter matches anything */
        const sn_root *root = &pair[i + 1]->root;
        seen_options options = {.flags = root->grows ? SEEN_GROW : 0,
                                .capacity = root->capacity,
                                .error_rate = root->error_rate,
                                .window_ms = root->window_ms,
                                .type = root->type};
        if (sn_match_options(pair[i], &options) != SEEN_OK) {
            return sn_fail(SEEN_ERR_MISMATCH, "cannot merge: %s", seen_last_error());
        }
    }
    return SEEN_OK;
}

static const sn_layer *counterpart(const sn_view *view, const sn_layer *layer) {
    for (size_t i = 0; i < view->count; i++) {
        if (view->layers[i].generation == layer->generation &&
            view->layers[i].level == layer->level) {
            return &view->layers[i];
        }
    }
    return NULL;
}

static seen_status check_geometry(const sn_layer *from, const sn_layer *to) {
    if (to != NULL && !sn_geometry_equal(&from->geometry, &to->geometry)) {
        return sn_fail(SEEN_ERR_MISMATCH,
                       "cannot merge: a layer has capacity %" PRIu64 " in one filter and %" PRIu64
                       " in the other, as when a max size cut it short",
                       from->capacity, to->capacity);
    }
    return SEEN_OK;
}

/* Reads both shards, and estimates from the bits of their union how many items it gains. */
static seen_status weigh_union(transfer *t, const sn_layer *from, const sn_layer *to,
                               uint32_t shard, uint64_t *gained) {
    sn_geometry one_shard = from->geometry;
    one_shard.shards = 1;
    size_t size = sn_blocks_size(&one_shard);
    uint64_t from_count;
    uint64_t to_count;
    SN_TRY(read_shard(t->from, from, shard, t->source, &from_count));
    SN_TRY(read_shard(t->to, to, shard, t->target, &to_count));
    uint64_t before = sn_count_bits(t->target, size);
    sn_or_bytes(t->target, t->source, size);
    uint64_t after = sn_count_bits(t->target, size);
    double gain = sn_items_from_bits(&one_shard, after) - sn_items_from_bits(&one_shard, before);
    *gained = after == sn_count_bits(t->source, size) ? from_count - sn_min(from_count, to_count)
                                                      : sn_min(from_count, (uint64_t)(gain + 0.5));
    t->items += to_count + *gained;
    return SEEN_OK;
}

static seen_status weigh_shard(transfer *t, const sn_layer *from, const sn_layer *to,
                               uint32_t shard) {
    uint64_t gained;
    return to == NULL ? SEEN_OK : weigh_union(t, from, to, shard, &gained);
}

static seen_status merge_shard(transfer *t, const sn_layer *from, const sn_layer *to,
                               uint32_t shard) {
    uint64_t gained;
    SN_TRY(weigh_union(t, from, to, shard, &gained));
    return t->to->store->ops->merge_shard(t->to->store, to, shard, t->source, gained);
}

static seen_status check_layers(transfer *t, bool force) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < t->to_view.count; i++) {
        bytes += sn_layer_size(&t->to_view.layers[i].geometry);
    }
    for (size_t i = 0; i < t->from_view.count; i++) {
        const sn_layer *from = &t->from_view.layers[i];
        const sn_layer *to = counterpart(&t->to_view, from);
        SN_TRY(check_geometry(from, to));
        bytes += to == NULL ? sn_layer_size(&from->geometry) : 0;
        t->items = 0;
        if (!force) {
            SN_TRY(each_shard(t, from, to, weigh_shard));
        }
        /* The allowance is for the estimate, and is within the margin that sizing leaves. */
        if (t->items > from->capacity + from->capacity / 500) {
            return sn_fail(SEEN_ERR_FULL,
                           "the merge would overfill a layer of %s, with about %" PRIu64
                           " items for a capacity of %" PRIu64 "; forcing it raises the error rate",
                           t->to->address.display, t->items, from->capacity);
        }
    }
    if (!force && t->to->root.max_size != 0 && bytes > t->to->root.max_size) {
        return sn_fail(SEEN_ERR_FULL, "the merge would take %s past its max size",
                       t->to->address.display);
    }
    return SEEN_OK;
}

static seen_status merge_layer(transfer *t, const sn_layer *from) {
    /* Each try either appends this layer, or finds that a worker appended another. */
    for (int tries = 0; tries < SN_MAX_LAYERS; tries++) {
        const sn_layer *to = counterpart(&t->to_view, from);
        if (to != NULL) {
            SN_TRY(check_geometry(from, to));
            return each_shard(t, from, to, merge_shard);
        }
        SN_TRY(sn_chain_append(t->to, &t->to_view, from));
    }
    return sn_fail(SEEN_ERR_UNAVAILABLE, "%s keeps changing its layers", t->to->address.display);
}

static seen_status merge(transfer *t, bool force) {
    SN_TRY(begin(t, force ? 1 : 2));
    SN_TRY(sn_view_refresh(t->to, &t->to_view, true));
    SN_TRY(check_layers(t, force));
    for (size_t i = 0; i < t->from_view.count; i++) {
        SN_TRY(merge_layer(t, &t->from_view.layers[i]));
    }
    return SEEN_OK;
}

seen_status seen_merge(seen_filter *from, seen_filter *into, int force, seen_progress_fn progress,
                       void *context) {
    SN_TRY(sn_filter_ready(from, false));
    SN_TRY(sn_filter_ready(into, true));
    SN_TRY(check_parameters(from, into));
    transfer t = {.from = from, .to = into, .progress = progress, .context = context};
    seen_status status = merge(&t, force != 0);
    free(t.source);
    return status;
}
