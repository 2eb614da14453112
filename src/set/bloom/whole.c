/* Clears, copies and merges Bloom filters. Each goes over the live layers one shard at a time, so
 * it needs little memory, and workers can go on using the filters meanwhile. */
#include "set/bloom/whole.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/bytes.h"
#include "core/kernel.h"
#include "core/schedule.h"
#include "core/sizing.h"
#include "set/bloom/chain.h"
#include "set/bloom/inspect.h"
#include "set/bloom/rollback.h"
#include "set/stored/parameters.h"
#include "util/error.h"

/* ---- Going over the shards ---- */

/* The state of one clear, copy or merge. A clear has no `to`. */
typedef struct transfer {
    sn_bloom *from;
    sn_bloom *to;
    const sn_shard_source *source; /* a copy that has no `from` reads its shards here */
    const sn_table_share *tables;  /* only for a merge into the base of a mirrored filter */
    sn_view from_view;             /* has only the live layers */
    sn_view to_view;
    uint8_t *from_blocks; /* room for one shard; freeing this frees `to_blocks` too */
    uint8_t *to_blocks;

    sn_progress progress;
    uint64_t done_bytes;
    uint64_t total_bytes;

    /* A copy sums the counts that it has written to each layer of `to_view`. */
    uint64_t copied_items[SN_MAX_LAYERS];

    /* A merge sums these over the shards of one layer of `to`. */
    uint64_t held_items;
    uint64_t gained_items;
    /* For each layer of `from_view`, the error rate that its merge would add to `to`. */
    double gained_rates[SN_MAX_LAYERS];
} transfer;

/* The work on one shard of the layer `from`. `to` is the matching layer of the other filter, or
 * NULL if there is none. */
typedef seen_status shard_fn(transfer *self, const sn_layer *from, const sn_layer *to,
                             uint32_t shard);

static uint64_t total_size(const sn_view *view) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < view->count; i++) {
        bytes += sn_layer_size(&view->layers[i].geometry);
    }
    return bytes;
}

/* Finds the live layers of `from`, and allocates the blocks, which are zeroed. For the progress,
 * `rounds` says how often the work will go over those layers. */
static seen_status begin_transfer(transfer *self, int rounds) {
    if (self->from != NULL) {
        SN_TRY(sn_view_get_live(self->from, &self->from_view));
    }
    self->total_bytes = total_size(&self->from_view) * (uint64_t)rounds;
    self->from_blocks = calloc(2, SN_MAX_SHARD);
    if (self->from_blocks == NULL) {
        return sn_out_of_memory();
    }
    self->to_blocks = self->from_blocks + SN_MAX_SHARD;
    return SEEN_OK;
}

/* Does `work` for each shard of a layer, and reports the progress. If either layer is retired
 * meanwhile, its items have expired, so the rest of it is skipped. */
static seen_status for_each_shard(transfer *self, const sn_layer *from, const sn_layer *to,
                                  shard_fn *work) {
    for (uint32_t shard = 0; shard < from->geometry.shards; shard++) {
        seen_status status = work(self, from, to, shard);
        if (status == SEEN_ERR_LOST &&
            ((self->from != NULL && sn_layer_was_retired(self->from, from)) ||
             (to != NULL && sn_layer_was_retired(self->to, to)))) {
            return SEEN_OK;
        }
        SN_TRY(status);
        self->done_bytes += sn_shard_size(&from->geometry);
        sn_progress progress = self->progress;
        if (progress.report != NULL &&
            progress.report(progress.context, self->done_bytes, self->total_bytes) != 0) {
            return sn_fail(SEEN_ERR_CANCELLED, "cancelled");
        }
    }
    return SEEN_OK;
}

static seen_status read_shard(sn_bloom *filter, const sn_layer *layer, uint32_t shard,
                              uint8_t *blocks, uint64_t *count) {
    return filter->store->ops->read_shard(filter->store, layer, shard, blocks, count);
}

/* ---- Clearing ----
 *
 * A filter that has not grown is zeroed in place. A chain cannot get shorter at its end, so any
 * other filter gets a new layer of the first size, and all the layers before that are retired. */

static seen_status zero_shard(transfer *self, const sn_layer *from, const sn_layer *to,
                              uint32_t shard) {
    (void)to;
    sn_store *store = self->from->store;
    return store->ops->write_shard(store, from, shard, self->from_blocks, 0);
}

static seen_status clear_in_place(sn_bloom *filter) {
    transfer self = {.from = filter};
    seen_status status = begin_transfer(&self, 1);
    for (size_t i = 0; i < self.from_view.count && status == SEEN_OK; i++) {
        status = for_each_shard(&self, &self.from_view.layers[i], NULL, zero_shard);
    }
    free(self.from_blocks);
    return status;
}

/* Any layer of the first size that is appended from now on will do, whoever appends it. Another
 * worker may append a larger layer first, so this may take several tries. */
static seen_status replace_all_layers(sn_bloom *filter, sn_view *view) {
    uint64_t first_new_number = view->marks.at[SN_MADE];
    for (int attempt = 0; attempt < SN_MAX_LAYERS; attempt++) {
        for (size_t i = 0; i < view->count; i++) {
            if (view->layers[i].number >= first_new_number && view->layers[i].level == 0) {
                return sn_chain_retire(filter, view, view->layers[i].number);
            }
        }
        /* Retiring all but the last layer makes room for the new layer on a store that is full. */
        SN_TRY(sn_chain_retire(filter, view, sn_last_layer(view)->number));
        uint64_t now;
        SN_TRY(sn_stored_now(filter->set.stored, &now));
        sn_layer first = sn_first_layer(filter->root, sn_present_generation(filter, view, now));
        SN_TRY(sn_chain_append(filter, view, &first));
    }
    return sn_chain_keeps_changing(filter);
}

seen_status sn_bloom_clear(sn_set *set) {
    sn_bloom *filter = sn_bloom_of(set);
    SN_TRY(sn_begin_forgetting(filter));
    sn_view view;
    sn_view_get(filter, &view);
    SN_TRY(sn_view_refresh(filter, &view, true));
    bool has_only_first_layer = view.count == 1 && view.layers[0].level == 0 &&
                                view.marks.at[SN_SWEPT] == view.marks.at[SN_RETIRED];
    /* A stalled worker's mirror could write its old bits back into a layer that was zeroed. */
    bool has_mirror = filter->store != set->stored->store;
    bool in_place = has_only_first_layer && !has_mirror;
    SN_TRY(in_place ? clear_in_place(filter) : replace_all_layers(filter, &view));
    filter->over_capacity = false;
    filter->counted = SN_NOT_COUNTED;
    SN_TRY(sn_end_forgetting(filter));
    sn_store_wait_for_handles(filter->store);
    return SEEN_OK;
}

/* ---- Copying ---- */

seen_status sn_bloom_copy_size(sn_set *set, uint64_t *bytes) {
    sn_view view;
    SN_TRY(sn_view_get_live(sn_bloom_of(set), &view));
    *bytes = total_size(&view);
    return SEEN_OK;
}

/* Copies one shard, and reads it back to verify it. */
static seen_status copy_shard(transfer *self, const sn_layer *from, const sn_layer *to,
                              uint32_t shard) {
    uint64_t count;
    uint64_t count_read_back;
    SN_TRY(self->from != NULL
               ? read_shard(self->from, from, shard, self->from_blocks, &count)
               : self->source->read(self->source->context, (size_t)(from - self->from_view.layers),
                                    shard, self->from_blocks, &count));
    SN_TRY(self->to->store->ops->write_shard(self->to->store, to, shard, self->from_blocks, count));
    SN_TRY(read_shard(self->to, to, shard, self->to_blocks, &count_read_back));
    if (count_read_back != count ||
        memcmp(self->from_blocks, self->to_blocks, sn_blocks_size(&to->geometry)) != 0) {
        return sn_fail(SEEN_ERR_IO,
                       "shard %" PRIu32 " of the copy at %s did not read back as written", shard,
                       sn_bloom_name(self->to));
    }
    size_t layer_index = (size_t)(to - self->to_view.layers);
    self->copied_items[layer_index] += count;
    return SEEN_OK;
}

static seen_status copy_went_back(const transfer *self) {
    return sn_fail(SEEN_ERR_UNAVAILABLE, "a server of %s went back during the copy",
                   sn_bloom_name(self->to));
}

/* Fails unless a layer of the copy still has all that was written to it. A server that is short of
 * memory may have evicted early shards to take later ones, and a rollback may have emptied some. */
static seen_status verify_layer(const transfer *self, size_t index) {
    sn_shard_state sum;
    SN_TRY(sn_sum_shards(self->to, &self->to_view.layers[index], false, &sum));
    return sum.count == self->copied_items[index] ? SEEN_OK : copy_went_back(self);
}

/* No other worker knows of the copy yet, so each append adds exactly one layer, unless a server of
 * the copy is rolled back. */
static seen_status copy_layers(transfer *self) {
    SN_TRY(begin_transfer(self, 1));
    for (size_t i = 0; i < self->from_view.count; i++) {
        const sn_layer *from = &self->from_view.layers[i];
        SN_TRY(sn_chain_append(self->to, &self->to_view, from));
        if (self->to_view.count != i + 1) {
            return copy_went_back(self);
        }
        SN_TRY(for_each_shard(self, from, sn_last_layer(&self->to_view), copy_shard));
    }
    size_t count = self->from_view.count;
    if (count == 0 && !self->to->root->mirrored) {
        /* Every layer has expired, but a Bloom filter needs a layer. */
        count = 1;
        uint64_t now;
        SN_TRY(sn_stored_now(self->from != NULL ? self->from->set.stored : self->to->set.stored,
                             &now));
        SN_TRY(sn_chain_grow(self->to, &self->to_view, now));
    }
    SN_TRY(sn_view_refresh(self->to, &self->to_view, true));
    if (self->to_view.count != count) {
        return copy_went_back(self);
    }
    for (size_t i = 0; i < self->to_view.count; i++) {
        SN_TRY(verify_layer(self, i));
    }
    return SEEN_OK;
}

static seen_status copy(transfer *self, sn_stored *to) {
    self->to = sn_bloom_new(to, NULL);
    seen_status status = self->to != NULL ? copy_layers(self) : sn_out_of_memory();
    free(self->from_blocks);
    sn_bloom_free(self->to);
    return status;
}

seen_status sn_bloom_copy(sn_set *set, sn_stored *to, sn_progress progress) {
    return copy(&(transfer){.from = sn_bloom_of(set), .progress = progress}, to);
}

seen_status sn_copy_from_source(const sn_view *layers, sn_shard_source source, sn_stored *to) {
    return copy(&(transfer){.source = &source, .from_view = *layers}, to);
}

/* ---- Merging: whether it is possible ----
 *
 * A merge ORs each layer of `from` into its *counterpart* in `to`: the layer of the same generation
 * and the same step of growth. Where `to` has not grown that far, the merge appends the layer. */

/* Returns NULL if there is no counterpart. Each step of growth has its own error rate, so that rate
 * tells the step. If the filters grow by different steps, the geometry must be equal too. */
static const sn_layer *counterpart(const transfer *self, const sn_layer *from) {
    bool same_steps = self->from->root->version_1_growth == self->to->root->version_1_growth &&
                      self->from->root->expansion == self->to->root->expansion;
    for (size_t i = 0; i < self->to_view.count; i++) {
        const sn_layer *to = &self->to_view.layers[i];
        if (to->generation == from->generation &&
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

/* Fails if a generation of a base gains items, and then passes its error rate with the tables. */
static seen_status check_rate_with_tables(transfer *self, uint64_t generation) {
    double rate = 0;
    for (size_t i = 0; i < self->from_view.count; i++) {
        rate += self->from_view.layers[i].generation == generation ? self->gained_rates[i] : 0;
    }
    if (rate == 0) {
        return SEEN_OK;
    }
    rate += self->tables->error_rate(self->tables->context, generation);
    for (size_t i = 0; i < self->to_view.count; i++) {
        const sn_layer *layer = &self->to_view.layers[i];
        if (layer->generation == generation) {
            sn_shard_state sum;
            SN_TRY(sn_sum_shards(self->to, layer, false, &sum));
            rate += sn_layer_error_rate(layer, sum.count);
        }
    }
    if (rate > sn_generation_error_limit(self->to->root)) {
        return sn_fail(SEEN_ERR_FULL,
                       "the items of both would pass the error rate of %s; forcing it raises the "
                       "error rate",
                       sn_bloom_name(self->to));
    }
    return SEEN_OK;
}

/* Makes every check before anything is written. `force` skips those on the rate and the size. */
static seen_status check_layers(transfer *self, bool force) {
    uint64_t now;
    SN_TRY(sn_stored_now(self->to->set.stored, &now));
    uint64_t merged_bytes = sn_live_size(self->to, &self->to_view, now);
    merged_bytes += self->tables != NULL ? self->tables->bytes : 0;
    for (size_t i = 0; i < self->from_view.count; i++) {
        const sn_layer *from = &self->from_view.layers[i];
        const sn_layer *to = counterpart(self, from);
        /* A layer from the future would stop every worker until its time came. */
        SN_TRY(sn_check_skew(self->to, from, now));
        SN_TRY(check_geometry(from, to));
        if (!force) {
            SN_TRY(check_fill(self, from, to));
        }
        if (!force && self->tables != NULL) {
            SN_TRY(note_gained_rate(self, from, to));
        }
        if (!force && to == NULL && from->level > 0) {
            SN_TRY(check_error_rate(self, from->generation));
        }
        if (to == NULL) {
            merged_bytes += sn_layer_size(&from->geometry);
        }
    }
    for (size_t i = 0; !force && self->tables != NULL && i < self->from_view.count; i++) {
        const sn_layer *from = &self->from_view.layers[i];
        if (i == 0 || from->generation != from[-1].generation) {
            SN_TRY(check_rate_with_tables(self, from->generation));
        }
    }
    uint64_t max_size = self->to->root->max_size;
    if (!force && max_size != 0 && merged_bytes > max_size) {
        return sn_fail(SEEN_ERR_FULL, "the merge would take %s past its max size",
                       sn_bloom_name(self->to));
    }
    return SEEN_OK;
}

/* ---- Merging: the writes ---- */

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

static seen_status merge(transfer *self, bool force) {
    SN_TRY(begin_transfer(self, force ? 1 : 2));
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
    return merge_layers(self, merged);
}

seen_status sn_merge_chains(sn_bloom *from, sn_bloom *to, const sn_table_share *tables, bool force,
                            sn_progress progress) {
    SN_TRY(sn_match_for_merge(from->set.stored, to->set.stored));
    transfer self = {.from = from, .to = to, .tables = tables, .progress = progress};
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
