/* Clears and copies Bloom filters. Both go over the live layers one shard at a time, so they need
 * little memory, and workers can go on using the filter meanwhile. */
#include "set/bloom/whole.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/bytes.h"
#include "core/schedule.h"
#include "set/bloom/chain.h"
#include "set/bloom/inspect.h"
#include "set/bloom/rollback.h"
#include "util/error.h"

seen_status sn_meter_advance(sn_meter *meter, uint64_t bytes) {
    meter->done += bytes;
    sn_progress progress = meter->progress;
    if (progress.report != NULL &&
        progress.report(progress.context, meter->done, meter->total) != 0) {
        return sn_fail(SEEN_ERR_CANCELLED, "cancelled");
    }
    return SEEN_OK;
}

/* ---- Clearing ----
 *
 * A filter that has not grown is zeroed in place. A chain cannot get shorter at its end, so any
 * other filter gets a new layer of the first size, and all the layers before that are retired. */

static seen_status clear_in_place(sn_bloom *filter, const sn_layer *layer) {
    uint8_t *zeros = calloc(1, sn_blocks_size(&layer->geometry));
    seen_status status = zeros != NULL ? SEEN_OK : sn_out_of_memory();
    for (uint32_t shard = 0; shard < layer->geometry.shards && status == SEEN_OK; shard++) {
        status = filter->store->ops->write_shard(filter->store, layer, shard, zeros, 0);
    }
    free(zeros);
    return status == SEEN_ERR_LOST && sn_layer_was_retired(filter, layer) ? SEEN_OK : status;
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
    SN_TRY(sn_begin_forgetting(filter->store));
    sn_view view;
    sn_view_get(filter, &view);
    SN_TRY(sn_view_refresh(filter, &view, true));
    bool has_only_first_layer = view.count == 1 && view.layers[0].level == 0 &&
                                view.marks.at[SN_SWEPT] == view.marks.at[SN_RETIRED];
    SN_TRY(has_only_first_layer ? clear_in_place(filter, &view.layers[0])
                                : replace_all_layers(filter, &view));
    filter->over_capacity = false;
    filter->counted = SN_NOT_COUNTED;
    return sn_end_forgetting(filter->store);
}

/* ---- Filling a layer ---- */

/* Writes one shard, and reads it back into `spare` to verify it. */
static seen_status write_verified(sn_bloom *to, const sn_shard_read *shard, uint8_t *spare) {
    sn_store *store = to->store;
    uint64_t count_read_back;
    SN_TRY(store->ops->write_shard(store, shard->layer, shard->shard, shard->blocks, shard->count));
    SN_TRY(store->ops->read_shard(store, shard->layer, shard->shard, spare, &count_read_back));
    if (count_read_back != shard->count ||
        memcmp(shard->blocks, spare, sn_blocks_size(&shard->layer->geometry)) != 0) {
        return sn_fail(SEEN_ERR_IO,
                       "shard %" PRIu32 " of the copy at %s did not read back as written",
                       shard->shard, sn_bloom_name(to));
    }
    return SEEN_OK;
}

seen_status sn_fill_layer(sn_bloom *to, const sn_layer *layer, sn_shard_source source,
                          uint64_t *items) {
    size_t size = sn_blocks_size(&layer->geometry);
    uint8_t *blocks = malloc(2 * size);
    seen_status status = blocks != NULL ? SEEN_OK : sn_out_of_memory();
    *items = 0;
    for (uint32_t number = 0; number < layer->geometry.shards && status == SEEN_OK; number++) {
        sn_shard_read shard = {.layer = layer, .shard = number, .blocks = blocks};
        status = source.read(source.context, &shard);
        if (status == SEEN_OK) {
            status = write_verified(to, &shard, blocks + size);
            *items += shard.count;
        }
        if (status == SEEN_OK && source.meter != NULL) {
            status = sn_meter_advance(source.meter, sn_shard_size(&layer->geometry));
        }
    }
    free(blocks);
    return status;
}

seen_status sn_copy_went_back(const sn_bloom *to) {
    return sn_fail(SEEN_ERR_UNAVAILABLE, "a server of %s went back during the copy",
                   sn_bloom_name(to));
}

seen_status sn_verify_layer(sn_bloom *to, const sn_layer *layer, uint64_t items) {
    sn_shard_state sum;
    SN_TRY(sn_sum_shards(to, layer, false, &sum));
    return sum.count == items ? SEEN_OK : sn_copy_went_back(to);
}

/* ---- Copying ---- */

seen_status sn_bloom_copy_size(sn_set *set, uint64_t *bytes) {
    sn_view view;
    SN_TRY(sn_view_get_live(sn_bloom_of(set), &view));
    *bytes = sn_view_size(&view);
    return SEEN_OK;
}

/* The state of one copy. */
typedef struct copy {
    sn_bloom *to;
    const sn_view *layers;
    sn_shard_source source;
} copy;

/* Has the source read the shard of the original layer, whose number may differ from the copy's. The
 * copy's layers are numbered from 0. */
static seen_status read_original(void *context, sn_shard_read *shard) {
    const copy *self = context;
    sn_shard_read original = *shard;
    original.layer = &self->layers->layers[shard->layer->number];
    SN_TRY(self->source.read(self->source.context, &original));
    shard->count = original.count;
    return SEEN_OK;
}

/* No other worker knows of the copy yet, so each append adds exactly one layer, unless a server of
 * the copy is rolled back. */
static seen_status copy_layers(copy *self) {
    sn_bloom *to = self->to;
    sn_view view = {0};
    uint64_t items[SN_MAX_LAYERS] = {0};
    size_t count = self->layers->count;
    for (size_t i = 0; i < count; i++) {
        SN_TRY(sn_chain_append(to, &view, &self->layers->layers[i]));
        if (view.count != i + 1 || sn_last_layer(&view)->number != i) {
            return sn_copy_went_back(to);
        }
        SN_TRY(sn_fill_layer(to, sn_last_layer(&view),
                             (sn_shard_source){read_original, self, self->source.meter},
                             &items[i]));
    }
    if (count == 0 && !to->root->mirrored) { /* a Bloom filter needs a layer, even if it is empty */
        count = 1;
        uint64_t now;
        SN_TRY(sn_stored_now(to->set.stored, &now));
        SN_TRY(sn_chain_grow(to, &view, now));
    }
    SN_TRY(sn_view_refresh(to, &view, true));
    if (view.count != count) {
        return sn_copy_went_back(to);
    }
    for (size_t i = 0; i < count; i++) {
        SN_TRY(sn_verify_layer(to, &view.layers[i], items[i]));
    }
    return SEEN_OK;
}

seen_status sn_copy_layers(const sn_view *layers, sn_shard_source source, sn_stored *to) {
    copy self = {sn_bloom_new(to, NULL), layers, source};
    seen_status status = self.to != NULL ? copy_layers(&self) : sn_out_of_memory();
    sn_bloom_free(self.to);
    return status;
}

/* If the layer is retired meanwhile, its items have expired, so the rest of it is empty. */
static seen_status read_stored_shard(void *context, sn_shard_read *shard) {
    sn_bloom *filter = context;
    sn_store *store = filter->store;
    seen_status status =
        store->ops->read_shard(store, shard->layer, shard->shard, shard->blocks, &shard->count);
    if (status == SEEN_ERR_LOST && sn_layer_was_retired(filter, shard->layer)) {
        memset(shard->blocks, 0, sn_blocks_size(&shard->layer->geometry));
        shard->count = 0;
        status = SEEN_OK;
    }
    return status;
}

seen_status sn_bloom_copy(sn_set *set, sn_stored *to, sn_progress progress) {
    sn_view view;
    SN_TRY(sn_view_get_live(sn_bloom_of(set), &view));
    sn_meter meter = {.progress = progress, .total = sn_view_size(&view)};
    return sn_copy_layers(&view, (sn_shard_source){read_stored_shard, sn_bloom_of(set), &meter},
                          to);
}
