/* Keeps a mirror's layers in memory. The work on the bits is done by the file store, which also
 * serves the address ":memory:". */
#include "set/mirror/bits.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "core/sizing.h"
#include "set/bloom/inspect.h"
#include "util/error.h"

void sn_bits_free(sn_bits *bits) {
    if (bits == NULL) {
        return;
    }
    for (size_t i = 0; i < bits->count; i++) {
        free(bits->layers[i].shards);
    }
    sn_bloom_free(bits->filter);
    sn_stored_close(bits->stored);
    sn_location_free(&bits->location);
    sn_place_free(&bits->place);
    free(bits);
}

/* Creates the filter in memory, with the parameters of the mirrored filter and no layers. */
static seen_status set_up(sn_bits *bits, const sn_root *root, const char *display) {
    SN_TRY(sn_place_init(&bits->place, ":memory:", &(seen_options){.timeout_ms = 10000}));
    bits->location = (sn_location){&bits->place, strdup(":memory:"), false, strdup(display)};
    if (bits->location.name == NULL || bits->location.display == NULL) {
        return sn_out_of_memory();
    }
    SN_TRY(sn_stored_new(&bits->location, true, &bits->stored));
    bits->stored->root = *root;
    bits->stored->root.mirrored = false;
    bits->filter = sn_bloom_new(bits->stored, NULL);
    if (bits->filter == NULL) {
        return sn_out_of_memory();
    }
    return bits->filter->store->ops->create(bits->filter->store, bits->filter->root, false);
}

seen_status sn_bits_new(const sn_root *root, const char *display, sn_bits **bits) {
    sn_bits *fresh = calloc(1, sizeof *fresh);
    seen_status status = fresh != NULL ? set_up(fresh, root, display) : sn_out_of_memory();
    if (status != SEEN_OK) {
        sn_bits_free(fresh);
        return status;
    }
    *bits = fresh;
    return SEEN_OK;
}

sn_mirrored_layer *sn_bits_find(sn_bits *bits, uint64_t number) {
    uint64_t index = number - bits->layers[0].layer.number;
    return index < bits->count ? &bits->layers[index] : NULL;
}

/* Keeps the marks of the filter in memory in step with its layers, so that a copy or a merge can
 * read it like any other filter. A mark that is higher already stays as it is. */
static seen_status raise_marks(sn_store *store, uint64_t made, uint64_t retired) {
    SN_TRY(store->ops->raise_mark(store, SN_MADE, made));
    SN_TRY(store->ops->raise_mark(store, SN_SEALED, sn_max(made, 1) - 1));
    SN_TRY(store->ops->raise_mark(store, SN_RETIRED, retired));
    return store->ops->raise_mark(store, SN_SWEPT, retired);
}

seen_status sn_bits_retire(sn_bits *bits, uint64_t number) {
    sn_store *store = bits->filter->store;
    while (bits->count > 0 && bits->layers[0].layer.number < number) {
        SN_TRY(store->ops->remove_layer(store, &bits->layers[0].layer));
        free(bits->layers[0].shards);
        memmove(bits->layers, bits->layers + 1, --bits->count * sizeof *bits->layers);
        SN_TRY(bits->count > 0 ? raise_marks(store, 0, bits->layers[0].layer.number) : SEEN_OK);
    }
    return SEEN_OK;
}

static seen_status no_memory(const sn_bits *bits, uint64_t size, const char *reason) {
    return sn_fail(SEEN_ERR_MEMORY,
                   "%s is mirrored, and this worker cannot have the %" PRIu64
                   " bytes for a layer: %s; `seen serve` can hold one mirror for a whole host",
                   bits->location.display, size, reason);
}

seen_status sn_bits_append(sn_bits *bits, const sn_layer *layer) {
    sn_store *store = bits->filter->store;
    uint64_t number = layer->number;
    if (sn_bits_find(bits, number - 1) == NULL || bits->count == SN_MAX_LAYERS) {
        SN_TRY(sn_bits_retire(bits,
                              bits->count == SN_MAX_LAYERS ? number + 1 - SN_MAX_LAYERS : number));
    }
    /* The system may grant memory that it does not have, and kill the worker when that is used. */
    uint64_t size = sn_layer_size(&layer->geometry);
    if (size > seen_spare_memory()) {
        return no_memory(bits, size, "its host or container has less free");
    }
    sn_mirrored_layer fresh = {.layer = *layer};
    fresh.shards = calloc(layer->geometry.shards, sizeof *fresh.shards);
    seen_status status = fresh.shards != NULL ? SEEN_OK : sn_out_of_memory();
    if (status == SEEN_OK && bits->count == 0) {
        status = raise_marks(store, number, sn_max(number, 1) - 1);
    }
    status = status == SEEN_OK ? store->ops->make_layer(store, &fresh.layer) : status;
    if (status != SEEN_OK) {
        free(fresh.shards);
        return no_memory(bits, size, "the system refuses them");
    }
    bits->layers[bits->count++] = fresh;
    return raise_marks(store, number + 1, bits->layers[0].layer.number);
}

/* Has the store in memory make the pass. With no layers to look in, every item is new. */
static seen_status run_pass(sn_bits *bits, sn_pass pass) {
    memset(pass.answers, pass.layer_count > 0 ? SEEN_SKIPPED : SEEN_NEW, pass.count);
    return pass.layer_count > 0 ? bits->filter->store->ops->pass(bits->filter->store, &pass)
                                : SEEN_OK;
}

seen_status sn_bits_check(sn_bits *bits, const sn_layer *layers, size_t layer_count,
                          const sn_hash *hashes, size_t count, seen_answer *answers) {
    sn_layer chosen[SN_MAX_LAYERS];
    sn_pass pass = {.layers = chosen, .hashes = hashes, .count = count};
    pass.answers = answers;
    uint64_t oldest = UINT64_MAX;
    for (size_t i = 0; i < layer_count; i++) {
        oldest = sn_min(oldest, layers[i].generation);
    }
    for (size_t i = 0; i < bits->count; i++) {
        if (bits->layers[i].layer.generation >= oldest) {
            chosen[pass.layer_count++] = bits->layers[i].layer;
        }
    }
    return run_pass(bits, pass);
}

seen_status sn_bits_add(sn_bits *bits, const sn_hash *hashes, size_t count, seen_answer *answers) {
    sn_pass pass = {.layers = &bits->layers[bits->count - 1].layer,
                    .layer_count = 1,
                    .add = true,
                    .hashes = hashes,
                    .count = count};
    pass.answers = answers;
    return run_pass(bits, pass);
}

/* Counts the bits that are set in `a` and clear in `b`. */
static uint64_t count_extra_bits(const uint8_t *a, const uint8_t *b, size_t size) {
    uint64_t extra = 0;
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = sn_get(a + at, 8) & ~sn_get(b + at, 8);
        extra += word != 0 ? (uint64_t)__builtin_popcountll(word) : 0;
    }
    return extra;
}

seen_status sn_bits_merge_shard(sn_bits *bits, const sn_layer *layer, uint32_t shard,
                                const uint8_t *blocks, uint64_t count, uint8_t *scratch) {
    sn_store *store = bits->filter->store;
    sn_geometry one_shard = layer->geometry;
    one_shard.shards = 1;
    uint64_t own_count;
    SN_TRY(store->ops->read_shard(store, layer, shard, scratch, &own_count));
    uint64_t extra =
        own_count > 0 ? count_extra_bits(scratch, blocks, sn_blocks_size(&one_shard)) : 0;
    if (extra > 0 && count_extra_bits(blocks, scratch, sn_blocks_size(&one_shard)) == 0) {
        return SEEN_OK;
    }
    /* Estimate how many items only the mirror has, from the bits that only it has. */
    if (extra > 0) {
        double lane_bits = (double)one_shard.blocks * sn_lane_width(&one_shard) * one_shard.lanes;
        uint64_t set = (uint64_t)(sn_fill_from_items(&one_shard, (double)count) * lane_bits);
        double gained =
            sn_items_from_bits(&one_shard, set + extra) - sn_items_from_bits(&one_shard, set);
        count += sn_min(own_count, (uint64_t)(gained + 0.5));
    }
    return store->ops->merge_shard(store, layer, shard, blocks, count - sn_min(count, own_count));
}

seen_status sn_bits_shard_is_subset(sn_bits *bits, const sn_layer *layer, uint32_t shard,
                                    const uint8_t *blocks, uint8_t *scratch, bool *all) {
    sn_store *store = bits->filter->store;
    SN_TRY(store->ops->read_shard(store, layer, shard, scratch, &(uint64_t){0}));
    *all = count_extra_bits(scratch, blocks, sn_blocks_size(&layer->geometry)) == 0;
    return SEEN_OK;
}

seen_status sn_bits_count(sn_bits *bits, const sn_layer *layer, uint64_t *items) {
    sn_shard_state *states;
    SN_TRY(sn_survey_layer(bits->filter, layer, false, &states));
    *items = 0;
    for (uint32_t shard = 0; shard < layer->geometry.shards; shard++) {
        *items += states[shard].count;
    }
    free(states);
    return SEEN_OK;
}
