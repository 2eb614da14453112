/* A merge ORs each layer into its counterpart, which it may append. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "core/kernel.h"
#include "core/schedule.h"
#include "core/sizing.h"
#include "set/native/native.h"
#include "set/native/parameters.h"
#include "set/native/transfer.h"
#include "util/error.h"

static seen_status check_parameters(const sn_native *from, const sn_native *into) {
    const sn_native *pair[] = {into, from, into};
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

/* In one schedule, a layer's error rate names its step. Between two, only an equal layer will do.
 */
static const sn_layer *counterpart(const sn_transfer *t, const sn_layer *from) {
    bool one_schedule = t->from->root.gentle == t->to->root.gentle &&
                        t->from->root.expansion == t->to->root.expansion;
    for (const sn_layer *to = t->to_view.layers; to < t->to_view.layers + t->to_view.count; to++) {
        if (to->generation == from->generation &&
            fabs(to->error_rate / from->error_rate - 1) < 1e-9 &&
            (one_schedule || sn_geometry_equal(&from->geometry, &to->geometry))) {
            return to;
        }
    }
    return NULL;
}

/* Layers of another schedule take a share of the error rate that the target has not set aside. */
static seen_status check_error_rate(const sn_transfer *t, uint64_t generation) {
    double sum = 0;
    for (size_t i = 0; i < t->to_view.count; i++) {
        const sn_layer *to = &t->to_view.layers[i];
        sum += to->generation == generation ? sn_layer_share(&t->to->root, to) : 0;
    }
    for (size_t i = 0; i < t->from_view.count; i++) {
        const sn_layer *from = &t->from_view.layers[i];
        sum += from->generation == generation && counterpart(t, from) == NULL
                   ? sn_layer_share(&t->to->root, from)
                   : 0;
    }
    if (t->from->root.gentle && !t->to->root.gentle) {
        return sn_fail(SEEN_ERR_FULL,
                       "%s has format version 1, which grows in larger steps: merge the other way, "
                       "as forcing it raises the error rate",
                       t->to->location->display);
    }
    return sum <= sn_generation_error_rate(&t->to->root)
               ? SEEN_OK
               : sn_fail(SEEN_ERR_FULL,
                         "the layers of both would pass the error rate of %s, as they grew in "
                         "different steps; forcing it raises the error rate",
                         t->to->location->display);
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
static seen_status weigh_union(sn_transfer *t, const sn_layer *from, const sn_layer *to,
                               uint32_t shard, uint64_t *gained) {
    sn_geometry one_shard = from->geometry;
    one_shard.shards = 1;
    size_t size = sn_blocks_size(&one_shard);
    uint64_t from_count;
    uint64_t to_count;
    SN_TRY(sn_read_shard(t->from, from, shard, t->source, &from_count));
    SN_TRY(sn_read_shard(t->to, to, shard, t->target, &to_count));
    uint64_t before = sn_count_bits(t->target, size);
    sn_or_bytes(t->target, t->source, size);
    uint64_t after = sn_count_bits(t->target, size);
    uint64_t source_bits = sn_count_bits(t->source, size);
    double gain = sn_items_from_bits(&one_shard, after) - sn_items_from_bits(&one_shard, before);
    *gained = after == source_bits ? from_count - sn_min(from_count, to_count)
                                   : sn_min(from_count, (uint64_t)(gain + 0.5));
    t->held += to_count;
    /* A growing layer's count passes its quota if workers race, or die with room reserved. */
    bool only_copied = !sn_is_fixed_layer(&t->from->root, from) && after == source_bits;
    uint64_t room = sn_shard_quota(to) - sn_min(sn_shard_quota(to), to_count);
    t->gained += only_copied ? sn_min(*gained, room) : *gained;
    return SEEN_OK;
}

static seen_status weigh_shard(sn_transfer *t, const sn_layer *from, const sn_layer *to,
                               uint32_t shard) {
    uint64_t gained;
    return to == NULL ? SEEN_OK : weigh_union(t, from, to, shard, &gained);
}

static seen_status merge_shard(sn_transfer *t, const sn_layer *from, const sn_layer *to,
                               uint32_t shard) {
    uint64_t gained;
    SN_TRY(weigh_union(t, from, to, shard, &gained));
    return t->to->store->ops->merge_shard(t->to->store, to, shard, t->source, gained);
}

static seen_status check_fill(sn_transfer *t, const sn_layer *from, const sn_layer *to) {
    t->held = t->gained = 0;
    SN_TRY(sn_each_shard(t, from, to, weigh_shard));
    /* The allowance is for the estimate, and is within the margin that sizing leaves. */
    if (t->gained > 0 && t->held + t->gained > from->capacity + from->capacity / 500) {
        return sn_fail(SEEN_ERR_FULL,
                       "the merge would overfill a layer of %s, with about %" PRIu64
                       " items for a capacity of %" PRIu64 "; forcing it raises the error rate",
                       t->to->location->display, t->held + t->gained, from->capacity);
    }
    return SEEN_OK;
}

static seen_status check_layers(sn_transfer *t, bool force) {
    uint64_t now;
    SN_TRY(sn_native_now(t->to, &now));
    uint64_t bytes = sn_live_size(t->to, &t->to_view, now);
    for (size_t i = 0; i < t->from_view.count; i++) {
        const sn_layer *from = &t->from_view.layers[i];
        const sn_layer *to = counterpart(t, from);
        /* A layer from the future would stop every worker until its time came. */
        SN_TRY(sn_check_skew(t->to, from, now));
        SN_TRY(check_geometry(from, to));
        SN_TRY(force ? SEEN_OK : check_fill(t, from, to));
        SN_TRY(force || to != NULL || from->level == 0 ? SEEN_OK
                                                       : check_error_rate(t, from->generation));
        bytes += to == NULL ? sn_layer_size(&from->geometry) : 0;
    }
    if (!force && t->to->root.max_size != 0 && bytes > t->to->root.max_size) {
        return sn_fail(SEEN_ERR_FULL, "the merge would take %s past its max size",
                       t->to->location->display);
    }
    return SEEN_OK;
}

static seen_status ensure_counterpart(sn_transfer *t, const sn_layer *from) {
    /* Each try either appends this layer, or finds that a worker appended another. */
    for (int tries = 0; counterpart(t, from) == NULL; tries++) {
        if (tries == SN_MAX_LAYERS) {
            return sn_fail(SEEN_ERR_UNAVAILABLE, "%s keeps changing its layers",
                           t->to->location->display);
        }
        sn_layer copy = *from;
        /* Version 1 sizes its next layer by the highest level, which many small steps would
         * inflate. */
        copy.level =
            t->from->root.gentle && !t->to->root.gentle ? sn_min(from->level, 1) : from->level;
        SN_TRY(sn_chain_append(t->to, &t->to_view, &copy));
    }
    return SEEN_OK;
}

/* Fills each layer that has a counterpart, and is not `merged` yet. The last comes first, as
 * workers are filling it too. */
static seen_status merge_layers(sn_transfer *t, bool *merged) {
    for (size_t i = t->from_view.count; i-- > 0;) {
        const sn_layer *from = &t->from_view.layers[i];
        const sn_layer *to = counterpart(t, from);
        if (to != NULL && !merged[i]) {
            SN_TRY(check_geometry(from, to));
            SN_TRY(sn_each_shard(t, from, to, merge_shard));
            merged[i] = true;
        }
    }
    return SEEN_OK;
}

static seen_status merge(sn_transfer *t, bool force) {
    SN_TRY(sn_transfer_begin(t, force ? 1 : 2));
    SN_TRY(sn_view_refresh(t->to, &t->to_view, true));
    SN_TRY(check_layers(t, force));
    bool merged[SN_MAX_LAYERS] = {0};
    SN_TRY(merge_layers(t, merged));
    /* Workers write to the last layer, so one that will be full must not stay last for long. */
    for (size_t i = 0; i < t->from_view.count; i++) {
        SN_TRY(merged[i] ? SEEN_OK : ensure_counterpart(t, &t->from_view.layers[i]));
    }
    return merge_layers(t, merged);
}

seen_status sn_native_merge(sn_native *from, sn_native *into, bool force, seen_progress_fn progress,
                            void *context) {
    SN_TRY(check_parameters(from, into));
    sn_transfer t = {.from = from, .to = into, .progress = progress, .context = context};
    seen_status status = merge(&t, force);
    free(t.source);
    sn_store_wait_for_handles(into->store);
    return status;
}
