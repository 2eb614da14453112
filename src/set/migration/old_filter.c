/* Reads a mirrored filter of release 1.1; see old_filter.h.
 *
 * The Bloom filter's code does most of the work, on the checkpoint. Two entries of the store's
 * table are replaced, so that the counts and the shards which that code reads include the logged
 * items.
 *
 * The log is always read before the checkpoint. An item that leaves the log meanwhile has then been
 * checkpointed, so it cannot be missed in both. */
#include "set/migration/old_filter.h"

#include <math.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "core/sizing.h"
#include "set/bloom/bloom.h"
#include "set/bloom/chain.h"
#include "set/bloom/doctor.h"
#include "set/bloom/merge.h"
#include "set/bloom/whole.h"
#include "set/migration/old_log.h"
#include "set/stored/items.h"
#include "util/error.h"
#include "util/latch.h"

/* The store's table while this set is open. It comes first, so the store leads to the rest. */
typedef struct overlay {
    sn_store_ops ops;
    const sn_store_ops *original;
    sn_latch latch;    /* guards the two logs */
    sn_old_log hashes; /* is read only once an item or a shard is asked for */
    sn_old_log counts;
} overlay;

static overlay *overlay_of(sn_store *store) {
    return (overlay *)store->ops;
}

static seen_status release(overlay *self, seen_status status) {
    sn_latch_give(&self->latch);
    return status;
}

/* Takes the latch, and follows one of the two logs. Only on success must the caller release it. */
static seen_status take_and_follow(overlay *self, sn_old_log *log) {
    const sn_location *location = self->hashes.store->location;
    if (!sn_latch_take(&self->latch, location->place->timeout_ms)) {
        return sn_fail(SEEN_ERR_UNAVAILABLE,
                       "timed out waiting for another thread to read the log of %s",
                       location->display);
    }
    seen_status status = sn_old_log_follow(log);
    return status == SEEN_OK ? SEEN_OK : release(self, status);
}

/* ---- The store's entries ---- */

static seen_status read_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                              uint8_t *blocks, uint64_t *count) {
    overlay *self = overlay_of(store);
    SN_TRY(take_and_follow(self, &self->hashes));
    seen_status status = self->original->read_shard(store, layer, shard, blocks, count);
    if (status == SEEN_OK) {
        *count += sn_old_log_apply(&self->hashes, layer, shard, blocks);
    }
    return release(self, status);
}

/* Raises the shards' counts until their sum is `items`, and estimates their bits to match. */
static void spread_logged_items(const sn_layer *layer, uint64_t items, sn_shard_state *states) {
    uint32_t shards = layer->geometry.shards;
    for (uint32_t shard = 0; shard < shards; shard++) {
        items -= sn_min(items, states[shard].count);
    }
    sn_geometry one_shard = layer->geometry;
    one_shard.shards = 1;
    double all_bits = (double)one_shard.blocks * sn_lane_width(&one_shard) * one_shard.lanes;
    for (uint32_t shard = 0; shard < shards && items > 0; shard++) {
        uint64_t share = items / shards + (shard < items % shards);
        double clear_bits = fmax(all_bits - (double)states[shard].set_bits, 0);
        states[shard].count += share;
        states[shard].set_bits +=
            (uint64_t)(sn_fill_from_items(&one_shard, (double)share) * clear_bits);
    }
}

/* The last segment has each layer's count, so this need not read the whole log. If that segment is
 * lost, the counts fall short, and it is left to `doctor` and to the calls on items to say so. */
static seen_status survey(sn_store *store, const sn_layer *layer, bool count_bits,
                          sn_shard_state *states) {
    overlay *self = overlay_of(store);
    SN_TRY(self->original->survey(store, layer, count_bits, states));
    seen_status status = take_and_follow(self, &self->counts);
    if (status != SEEN_OK) {
        return sn_is_loss(status) ? SEEN_OK : status;
    }
    if (layer->number <= self->counts.layer) {
        spread_logged_items(layer, self->counts.items[layer->number % SN_MAX_LAYERS], states);
    }
    return release(self, SEEN_OK);
}

static void close_store(sn_store *store) {
    overlay *self = overlay_of(store);
    store->ops = self->original;
    sn_old_log_reset(&self->hashes);
    sn_old_log_reset(&self->counts);
    free(self);
    store->ops->close(store);
}

/* ---- The set's entries ---- */

/* Release 1.1 did not seal a mirrored filter's shards. So only the marks tell of a new layer, and
 * each call reads them. The caller has the latch. */
static seen_status check_layers_and_log(sn_bloom *filter, sn_pass pass) {
    sn_store *store = filter->set.stored->store;
    sn_view view;
    seen_status status;
    do {
        memset(pass.answers, SEEN_SKIPPED, pass.count);
        SN_TRY(sn_view_get_live(filter, &view));
        if (view.count == 0) {
            memset(pass.answers, SEEN_NEW, pass.count); /* the window has forgotten everything */
            return SEEN_OK;
        }
        pass.layers = view.layers;
        pass.layer_count = view.count;
        status = store->ops->pass(store, &pass);
    } while (status == SEEN_ERR_LOST && sn_layer_was_retired(filter, &view.layers[0]));
    for (size_t i = 0; i < pass.count; i++) {
        if (pass.answers[i] == SEEN_NEW &&
            sn_old_log_has(&overlay_of(store)->hashes, view.layers, view.count, pass.hashes[i])) {
            pass.answers[i] = SEEN_OLD;
        }
    }
    return status;
}

static seen_status check_hashes(sn_set *set, bool add, const sn_hash *hashes, size_t count,
                                seen_answer *answers) {
    (void)add;
    overlay *self = overlay_of(set->stored->store);
    sn_pass pass = {.hashes = hashes, .count = count};
    pass.answers = answers;
    SN_TRY(take_and_follow(self, &self->hashes));
    return release(self, check_layers_and_log(sn_bloom_of(set), pass));
}

static seen_status answer(sn_set *set, const sn_request *request, const seen_item *items,
                          size_t count, seen_answer *answers) {
    return sn_stored_answer(set, check_hashes, set->stored->store->batch_limit, request, items,
                            count, answers);
}

/* The size of the log is an estimate, which takes every segment to be as large as the last. */
static seen_status describe(sn_set *set, seen_detail detail, seen_info *info,
                            seen_layer_fn each_layer, void *context) {
    overlay *self = overlay_of(set->stored->store);
    SN_TRY(sn_bloom_describe(set, detail, info, each_layer, context));
    info->flags |= SEEN_INFO_MIRRORED;
    info->worker_bytes = info->bytes; /* for a writer, of this release or of 1.1 */
    const sn_old_log *log = &self->counts;
    if (detail == SEEN_DETAIL_CACHED || take_and_follow(self, &self->counts) != SEEN_OK) {
        return SEEN_OK;
    }
    uint64_t closed = log->segment - sn_min(log->segment, log->marks.at[SN_LOG_START]);
    info->log_bytes = closed * log->segment_size + log->offset;
    return release(self, SEEN_OK);
}

static seen_status load(sn_set *set, sn_progress progress) {
    (void)progress;
    overlay *self = overlay_of(set->stored->store);
    SN_TRY(take_and_follow(self, &self->hashes));
    return release(self, SEEN_OK);
}

/* The log is read anew, since the handle may have read a segment before it was lost. To repair the
 * log is to migrate the filter, which is left to the caller. */
static seen_status doctor(sn_set *set, bool repair, const sn_reporter *reporter) {
    SN_TRY(sn_bloom_doctor(set, repair, reporter));
    if (repair) {
        return SEEN_OK;
    }
    sn_old_log log = {.store = set->stored->store, .use = SN_READ_HASHES};
    seen_status status = sn_old_log_follow(&log);
    sn_old_log_reset(&log);
    if (sn_is_loss(status)) {
        sn_report(reporter, SEEN_BROKEN, "log",
                  "a segment of its log is lost or damaged: restore a backup or a worker's saved "
                  "mirror, or let `seen doctor --repair` go on without it");
        return SEEN_OK;
    }
    SN_TRY(status);
    sn_report(reporter, SEEN_FINE, "log",
              "its log is sound, and in the format of seen 1.1: the first worker of this release "
              "that writes to it will migrate it");
    return SEEN_OK;
}

static const sn_set_ops operations = {.answer = answer,
                                      .describe = describe,
                                      .close = sn_bloom_close,
                                      .max_items = sn_bloom_max_items,
                                      .doctor = doctor,
                                      .copy_size = sn_bloom_copy_size,
                                      .copy = sn_bloom_copy,
                                      .merge_into = sn_bloom_merge_into,
                                      .load = load};

seen_status sn_old_filter_open(sn_stored *stored, sn_set **set) {
    sn_store *store = stored->store;
    overlay *self = malloc(sizeof *self);
    if (self == NULL) {
        sn_stored_close(stored);
        return sn_out_of_memory();
    }
    *self = (overlay){.ops = *store->ops,
                      .original = store->ops,
                      .latch = SN_LATCH(false),
                      .hashes = {.store = store, .use = SN_READ_HASHES},
                      .counts = {.store = store, .use = SN_READ_COUNTS}};
    self->ops.read_shard = read_shard;
    self->ops.survey = survey;
    self->ops.close = close_store;
    store->ops = &self->ops;
    stored->root.mirrored = false;
    return sn_bloom_open(stored, &operations, &(seen_options){.flags = SEEN_READ_ONLY}, set);
}
