/* Merges Bloom filters, one shard at a time, while workers go on using both.
 *
 * A merge ORs each layer of `from` into its *counterpart* in `to`: the layer of the same generation
 * and the same step of growth. Where `to` has not grown that far, the merge appends the layer. A
 * first round only reads, and finds out whether `to` would keep its error rate. */
#include "set/bloom/merge.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "core/kernel.h"
#include "core/schedule.h"
#include "core/sizing.h"
#include "set/bloom/chain.h"
#include "set/bloom/inspect.h"
#include "set/bloom/whole.h"
#include "set/stored/parameters.h"
#include "util/error.h"

/* ---- Going over the shards ---- */

/* The state of one merge. */
typedef struct transfer {
    sn_bloom *from;
    sn_bloom *to;
    const sn_table_share *tables; /* may be NULL */
    sn_view from_view;            /* has only the live layers */
    sn_view to_view;
    uint8_t *from_blocks; /* room for one shard; freeing this frees `to_blocks` too */
    uint8_t *to_blocks;
    sn_meter meter;

    /* These are sums over the shards of one layer of `to`. */
    uint64_t held_items;
    uint64_t gained_items;
    /* For each layer of `from_view`, the error rate that its merge would add to `to`. */
    double gained_rates[SN_MAX_LAYERS];
} transfer;

/* The work on one shard of the layer `from`. `to` is its counterpart, or NULL if there is none. */
typedef seen_status shard_fn(transfer *self, const sn_layer *from, const sn_layer *to,
                             uint32_t shard);

/* Does `work` for each shard of a layer, and reports the progress. If either layer is retired
 * meanwhile, its items have expired, so the rest of it is skipped. */
static seen_status for_each_shard(transfer *self, const sn_layer *from, const sn_layer *to,
                                  shard_fn *work) {
    for (uint32_t shard = 0; shard < from->geometry.shards; shard++) {
        seen_status status = work(self, from, to, shard);
        if (status == SEEN_ERR_LOST && (sn_layer_was_retired(self->from, from) ||
                                        (to != NULL && sn_layer_was_retired(self->to, to)))) {
            return SEEN_OK;
        }
        SN_TRY(status);
        SN_TRY(sn_meter_advance(&self->meter, sn_shard_size(&from->geometry)));
    }
    return SEEN_OK;
}

static seen_status read_shard(sn_bloom *filter, const sn_layer *layer, uint32_t shard,
                              uint8_t *blocks, uint64_t *count) {
    return filter->store->ops->read_shard(filter->store, layer, shard, blocks, count);
}

/* ---- Whether the merge is possible ---- */

/* Whether either filter has a fingerprint layer in the generation. Its layers then follow no fixed
 * steps, and many are only partly full, so the merge goes by what they hold. */
static bool has_fingerprints(const transfer *self, uint64_t generation) {
    return sn_has_fingerprint_layer(self->from_view.layers, self->from_view.count, generation) ||
           sn_has_fingerprint_layer(self->to_view.layers, self->to_view.count, generation);
}

/* Returns NULL if there is no counterpart. Each step of growth has its own error rate, so that rate
 * tells the step. If the filters grow by different steps, the geometry must be equal too. */
static const sn_layer *counterpart(const transfer *self, const sn_layer *from) {
    bool same_steps = self->from->root->version_1_growth == self->to->root->version_1_growth &&
                      self->from->root->expansion == self->to->root->expansion &&
                      !has_fingerprints(self, from->generation);
    for (size_t i = 0; i < self->to_view.count; i++) {
        const sn_layer *to = &self->to_view.layers[i];
        if (to->generation == from->generation &&
            to->fingerprint_width == from->fingerprint_width && to->origin == from->origin &&
            fabs(to->error_rate / from->error_rate - 1) < 1e-9 &&
            (same_steps || sn_geometry_equal(&from->geometry, &to->geometry))) {
            return to;
        }
    }
    return NULL;
}

/* Whether layers from today's small steps would join a chain that grows by version 1's steps. */
static bool is_into_version_1(const transfer *self) {
    return self->to->root->version_1_growth && !self->from->root->version_1_growth;
}

/* Fails if the layers that the merge would append to a generation need more of the error rate than
 * `to` has left. That happens only if the two filters have grown by different steps. */
static seen_status check_error_rate(const transfer *self, uint64_t generation) {
    const sn_root *root = self->to->root;
    if (is_into_version_1(self)) {
        return sn_fail(SEEN_ERR_FULL,
                       "%s has format version 1, which grows in larger steps: merge the other way, "
                       "as forcing it raises the error rate",
                       sn_bloom_name(self->to));
    }
    double sum = 0;
    for (size_t i = 0; i < self->to_view.count; i++) {
        const sn_layer *to = &self->to_view.layers[i];
        if (to->generation == generation) {
            sum += sn_layer_share(root, to);
        }
    }
    for (size_t i = 0; i < self->from_view.count; i++) {
        const sn_layer *from = &self->from_view.layers[i];
        if (from->generation == generation && counterpart(self, from) == NULL) {
            sum += sn_layer_share(root, from);
        }
    }
    if (sum > sn_generation_error_rate(root)) {
        return sn_fail(SEEN_ERR_FULL,
                       "the layers of both would pass the error rate of %s, as they grew in "
                       "different steps; forcing it raises the error rate",
                       sn_bloom_name(self->to));
    }
    return SEEN_OK;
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

/* Reads a shard of both layers, and estimates how many items the shard of `to` would gain. The two
 * may share items, so the estimate comes from the bits that their union adds. It also adds to the
 * transfer's sums. */
static seen_status estimate_gain(transfer *self, const sn_layer *from, const sn_layer *to,
                                 uint32_t shard, uint64_t *gain) {
    sn_geometry one_shard = from->geometry;
    one_shard.shards = 1;
    size_t size = sn_blocks_size(&one_shard);
    uint64_t from_count;
    uint64_t to_count;
    SN_TRY(read_shard(self->from, from, shard, self->from_blocks, &from_count));
    SN_TRY(read_shard(self->to, to, shard, self->to_blocks, &to_count));
    uint64_t to_bits = sn_count_bits(self->to_blocks, size);
    sn_or_bytes(self->to_blocks, self->from_blocks, size);
    uint64_t union_bits = sn_count_bits(self->to_blocks, size);
    bool from_has_all = union_bits == sn_count_bits(self->from_blocks, size);
    if (from_has_all) { /* then the counts give the gain exactly */
        *gain = from_count - sn_min(from_count, to_count);
    } else {
        double items =
            sn_items_from_bits(&one_shard, union_bits) - sn_items_from_bits(&one_shard, to_bits);
        *gain = sn_min(from_count, (uint64_t)(items + 0.5));
    }
    self->held_items += to_count;
    if (from_has_all && !sn_is_fixed_layer(self->from->root, from)) {
        /* The result equals a shard that exists already, so it is not overfull. Its count may still
         * be above the quota, if its writers raced, or died after they had reserved room. */
        uint64_t room = sn_shard_quota(to) - sn_min(sn_shard_quota(to), to_count);
        self->gained_items += sn_min(*gain, room);
    } else {
        self->gained_items += *gain;
    }
    return SEEN_OK;
}

/* The shard_fn of a merge's first round, which only makes the sums. */
static seen_status estimate_shard(transfer *self, const sn_layer *from, const sn_layer *to,
                                  uint32_t shard) {
    uint64_t gain;
    return to == NULL ? SEEN_OK : estimate_gain(self, from, to, shard, &gain);
}

/* Fails if the union of two layers would hold more than their capacity. */
static seen_status check_fill(transfer *self, const sn_layer *from, const sn_layer *to) {
    self->held_items = self->gained_items = 0;
    SN_TRY(for_each_shard(self, from, to, estimate_shard));
    uint64_t items = self->held_items + self->gained_items;
    /* The 0.2% allows for the error of the estimate, and is within the margin of the sizing. */
    if (self->gained_items > 0 && items > from->capacity + from->capacity / 500) {
        return sn_fail(SEEN_ERR_FULL,
                       "the merge would overfill a layer of %s, with about %" PRIu64
                       " items for a capacity of %" PRIu64 "; forcing it raises the error rate",
                       sn_bloom_name(self->to), items, from->capacity);
    }
    return SEEN_OK;
}

/* Notes the error rate that a layer would add to `to`. check_fill has just made the sums. */
static seen_status note_gained_rate(transfer *self, const sn_layer *from, const sn_layer *to) {
    sn_shard_state sum = {.count = self->gained_items};
    if (to == NULL) {
        seen_status status = sn_sum_shards(self->from, from, false, &sum);
        if (status != SEEN_OK) {
            return status == SEEN_ERR_LOST && sn_layer_was_retired(self->from, from) ? SEEN_OK
                                                                                     : status;
        }
    }
    self->gained_rates[from - self->from_view.layers] =
        sn_layer_error_rate(from, self->held_items + sum.count) -
        sn_layer_error_rate(from, self->held_items);
    return SEEN_OK;
}

seen_status sn_check_merged_rate(const sn_bloom *to, double error_rate) {
    if (error_rate > sn_generation_error_limit(to->root)) {
        return sn_fail(SEEN_ERR_FULL,
                       "the items of both would pass the error rate of %s; forcing it raises the "
                       "error rate",
                       sn_bloom_name(to));
    }
    return SEEN_OK;
}

seen_status sn_check_merged_size(const sn_bloom *to, uint64_t bytes) {
    if (to->root->max_size != 0 && bytes > to->root->max_size) {
        return sn_fail(SEEN_ERR_FULL, "the merge would take %s past its max size",
                       sn_bloom_name(to));
    }
    return SEEN_OK;
}

/* Fails if a generation gains items, and all that it then holds passes its error rate. */
static seen_status check_load(transfer *self, uint64_t generation) {
    double rate = 0;
    for (size_t i = 0; i < self->from_view.count; i++) {
        rate += self->from_view.layers[i].generation == generation ? self->gained_rates[i] : 0;
    }
    if (rate == 0) {
        return SEEN_OK;
    }
    if (self->tables != NULL) {
        rate += self->tables->error_rate(self->tables->context, generation);
    }
    sn_load load;
    SN_TRY(sn_generation_load(self->to, &self->to_view, generation, &load));
    return sn_check_merged_rate(self->to, load.error_rate + rate);
}

/* The checks of one layer that `force` skips. */
static seen_status check_layer_fits(transfer *self, const sn_layer *from, const sn_layer *to) {
    SN_TRY(check_fill(self, from, to));
    bool goes_by_load = has_fingerprints(self, from->generation);
    if (!goes_by_load && to == NULL && from->level > 0) {
        SN_TRY(check_error_rate(self, from->generation));
    }
    return goes_by_load || self->tables != NULL ? note_gained_rate(self, from, to) : SEEN_OK;
}

/* Makes every check before anything is written. `force` skips those on the rate and the size. */
static seen_status check_layers(transfer *self, bool force) {
    uint64_t now;
    SN_TRY(sn_stored_now(self->to->set.stored, &now));
    uint64_t merged_bytes = sn_live_size(self->to, &self->to_view, now);
    for (size_t i = 0; i < self->from_view.count; i++) {
        const sn_layer *from = &self->from_view.layers[i];
        const sn_layer *to = counterpart(self, from);
        /* A layer from the future would stop every worker until its time came. */
        SN_TRY(sn_check_skew(self->to, from, now));
        SN_TRY(check_geometry(from, to));
        SN_TRY(force ? SEEN_OK : check_layer_fits(self, from, to));
        merged_bytes += to == NULL ? sn_layer_size(&from->geometry) : 0;
    }
    if (force) {
        return SEEN_OK;
    }
    for (size_t i = 0; i < self->from_view.count; i++) {
        const sn_layer *from = &self->from_view.layers[i];
        if (i == 0 || from->generation != from[-1].generation) {
            SN_TRY(check_load(self, from->generation));
        }
    }
    return sn_check_merged_size(self->to,
                                merged_bytes + (self->tables != NULL ? self->tables->bytes : 0));
}

/* ---- The writes ---- */

static seen_status merge_shard(transfer *self, const sn_layer *from, const sn_layer *to,
                               uint32_t shard) {
    uint64_t gain;
    SN_TRY(estimate_gain(self, from, to, shard, &gain));
    return self->to->store->ops->merge_shard(self->to->store, to, shard, self->from_blocks, gain);
}

/* Merges each layer that has a counterpart and is not flagged in `merged` yet, and flags it. The
 * newest layer goes first, since workers are filling its counterpart too. */
static seen_status merge_layers(transfer *self, bool *merged) {
    for (size_t i = self->from_view.count; i-- > 0;) {
        const sn_layer *from = &self->from_view.layers[i];
        const sn_layer *to = counterpart(self, from);
        if (to != NULL && !merged[i]) {
            SN_TRY(check_geometry(from, to));
            SN_TRY(for_each_shard(self, from, to, merge_shard));
            merged[i] = true;
        }
    }
    return SEEN_OK;
}

/* Appends an empty counterpart for the layer. A worker may append another layer first, so this may
 * take several tries. */
static seen_status append_counterpart(transfer *self, const sn_layer *from) {
    sn_layer layer = *from;
    if (is_into_version_1(self)) {
        /* Version 1 sizes its next layer by the highest level, which small steps would inflate. */
        layer.level = (uint32_t)sn_min(from->level, 1);
    }
    for (int attempt = 0; counterpart(self, from) == NULL; attempt++) {
        if (attempt == SN_MAX_LAYERS) {
            return sn_chain_keeps_changing(self->to);
        }
        SN_TRY(sn_chain_append(self->to, &self->to_view, &layer));
    }
    return SEEN_OK;
}

/* A merge that went by what the layers hold may leave too little of the error rate for the last
 * layer to fill up. This then appends a layer that is sized for what is left. */
static seen_status close_last_layer_if_costly(transfer *self) {
    sn_view *view = &self->to_view;
    const sn_root *root = self->to->root;
    if (root->mirrored || view->count == 0) {
        return SEEN_OK;
    }
    sn_layer last = *sn_last_layer(view);
    if (last.fingerprint_width != 0 || last.error_rate <= sn_least_error_rate_left(root) ||
        !sn_has_fingerprint_layer(view->layers, view->count, last.generation)) {
        return SEEN_OK;
    }
    sn_view before = *view;
    before.count--;
    sn_load load;
    SN_TRY(sn_generation_load(self->to, &before, last.generation, &load));
    if (load.error_rate + last.error_rate <= sn_generation_error_limit(root)) {
        return SEEN_OK;
    }
    uint64_t now;
    SN_TRY(sn_stored_now(self->to->set.stored, &now));
    return sn_chain_grow(self->to, view, now);
}

static seen_status merge(transfer *self, bool force) {
    SN_TRY(sn_view_get_live(self->from, &self->from_view));
    self->meter.total = sn_view_size(&self->from_view) * (force ? 1 : 2);
    SN_TRY(sn_view_refresh(self->to, &self->to_view, true));
    SN_TRY(check_layers(self, force));
    bool merged[SN_MAX_LAYERS] = {0};
    SN_TRY(merge_layers(self, merged));
    /* Workers add to the last layer. So all missing layers are appended before any is filled, or
     * workers would go on adding to a layer that the merge is about to fill. */
    for (size_t i = 0; i < self->from_view.count; i++) {
        if (!merged[i]) {
            SN_TRY(append_counterpart(self, &self->from_view.layers[i]));
        }
    }
    SN_TRY(merge_layers(self, merged));
    return close_last_layer_if_costly(self);
}

seen_status sn_merge_chains(sn_bloom *from, sn_bloom *to, const sn_table_share *tables, bool force,
                            sn_progress progress) {
    SN_TRY(sn_match_for_merge(from->set.stored, to->set.stored, true));
    transfer self = {.from = from, .to = to, .tables = tables, .meter.progress = progress};
    self.from_blocks = calloc(2, SN_MAX_SHARD);
    if (self.from_blocks == NULL) {
        return sn_out_of_memory();
    }
    self.to_blocks = self.from_blocks + SN_MAX_SHARD;
    seen_status status = merge(&self, force);
    free(self.from_blocks);
    return status;
}

seen_status sn_bloom_merge_from_bloom(sn_set *set, sn_bloom *from, bool force,
                                      sn_progress progress) {
    return sn_merge_chains(from, sn_bloom_of(set), NULL, force, progress);
}

seen_status sn_bloom_merge_into(sn_set *set, sn_set *into, bool force, sn_progress progress) {
    return into->ops->merge_from_bloom(into, sn_bloom_of(set), force, progress);
}
