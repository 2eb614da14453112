/* A mirror's table of operations as a store. Work on the chain of layers goes straight to the Redis
 * store. Work on whole shards must also take in the items that are only in the log. */
#include "set/mirror/store.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "core/sizing.h"
#include "set/mirror/pass.h"
#include "set/mirror/repair.h"
#include "set/mirror/replay.h"
#include "set/mirror/sync.h"
#include "util/error.h"
#include "util/system.h"

static void close_store(sn_store *store) {
    sn_mirror *mirror = sn_mirror_of(store);
    sn_bits_free(mirror->bits);
    free(mirror->unreported.hashes);
    free(mirror);
}

/* ---- The chain of layers is that of the checkpoint in Redis ---- */

static seen_status read_marks(sn_store *store, sn_marks *marks) {
    sn_store *remote = sn_mirror_of(store)->remote;
    return remote->ops->read_marks(remote, marks);
}

static seen_status raise_mark(sn_store *store, sn_mark mark, uint64_t value) {
    sn_store *remote = sn_mirror_of(store)->remote;
    return remote->ops->raise_mark(remote, mark, value);
}

static seen_status read_layers(sn_store *store, uint64_t first, size_t count, sn_layer *layers) {
    sn_store *remote = sn_mirror_of(store)->remote;
    return remote->ops->read_layers(remote, first, count, layers);
}

static seen_status make_layer(sn_store *store, sn_layer *layer) {
    sn_store *remote = sn_mirror_of(store)->remote;
    return remote->ops->make_layer(remote, layer);
}

static seen_status remove_layer(sn_store *store, const sn_layer *layer) {
    sn_store *remote = sn_mirror_of(store)->remote;
    return remote->ops->remove_layer(remote, layer);
}

static seen_status repair_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                bool sealed) {
    sn_store *remote = sn_mirror_of(store)->remote;
    return remote->ops->repair_shard(remote, layer, shard, sealed);
}

/* Asks for an eighth more than the layer's `bytes`, since the log grows with the filter. */
static seen_status check_room(sn_store *store, uint64_t bytes) {
    sn_store *remote = sn_mirror_of(store)->remote;
    return remote->ops->check_room(remote, bytes + bytes / 8);
}

/* Does nothing, since a switch in the log does the work of a seal. */
static seen_status seal_layer(sn_store *store, const sn_layer *layer) {
    (void)store;
    (void)layer;
    return SEEN_OK;
}

/* ---- Whole shards ---- */

/* Raises the surveyed states so that their counts sum to `items`. The items that the checkpoint
 * lacks are only in the log. They are spread evenly over the shards and their bits are estimated,
 * so that nothing needs loading. */
static void add_logged_items(const sn_layer *layer, uint64_t items, bool count_bits,
                             sn_shard_state *states) {
    uint32_t shards = layer->geometry.shards;
    for (uint32_t shard = 0; shard < shards; shard++) {
        items -= sn_min(items, states[shard].count);
    }
    sn_geometry one_shard = layer->geometry;
    one_shard.shards = 1;
    double bits = (double)one_shard.blocks * sn_lane_width(&one_shard) * one_shard.lanes;
    for (uint32_t shard = 0; shard < shards && items > 0; shard++) {
        sn_shard_state *state = &states[shard];
        uint64_t share = items / shards + (shard < items % shards);
        state->count += share;
        if (count_bits) {
            state->set_bits += (uint64_t)(sn_fill_from_items(&one_shard, (double)share) *
                                          (bits - (double)state->set_bits));
        }
    }
}

/* Surveys the checkpoint, and adds the items that are only in the log. A lost or damaged log is no
 * error here: `doctor` and the calls on items report it. */
static seen_status survey(sn_store *store, const sn_layer *layer, bool count_bits,
                          sn_shard_state *states) {
    sn_mirror *mirror = sn_mirror_of(store);
    SN_TRY(mirror->remote->ops->survey(mirror->remote, layer, count_bits, states));
    SN_TRY(sn_mirror_lock(mirror));
    seen_status status = sn_mirror_sync(mirror, false);
    const sn_log_state *state = &mirror->cursor.state;
    if (status == SEEN_OK && layer->number <= state->layer) {
        bool counted = mirror->bits != NULL && layer->number == state->layer;
        add_logged_items(
            layer, counted ? mirror->last_layer_items : state->items[layer->number % SN_MAX_LAYERS],
            count_bits, states);
    }
    return sn_mirror_unlock(mirror, status == SEEN_ERR_LOST || status == SEEN_ERR_FORMAT ? SEEN_OK
                                                                                         : status);
}

/* Reads the shard from the synced mirror, which has the log's items too. A layer that the mirror
 * does not have is read from Redis. */
static seen_status read_shard_locked(sn_mirror *mirror, const sn_layer *layer, uint32_t shard,
                                     uint8_t *blocks, uint64_t *count) {
    SN_TRY(sn_mirror_sync(mirror, true));
    sn_store *store = sn_bits_find(mirror->bits, layer->number) != NULL
                          ? mirror->bits->filter->store
                          : mirror->remote;
    return store->ops->read_shard(store, layer, shard, blocks, count);
}

static seen_status read_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                              uint8_t *blocks, uint64_t *count) {
    sn_mirror *mirror = sn_mirror_of(store);
    SN_TRY(sn_mirror_lock(mirror));
    return sn_mirror_unlock(mirror, read_shard_locked(mirror, layer, shard, blocks, count));
}

/* Merges the blocks straight into the checkpoint, and then appends a reload, which makes every
 * mirror load that shard, this mirror included. */
static seen_status merge_shard_locked(sn_mirror *mirror, const sn_layer *layer, uint32_t shard,
                                      const uint8_t *blocks, uint64_t added) {
    SN_TRY(sn_mirror_sync(mirror, true));
    if (layer->number > mirror->cursor.state.layer) {
        SN_TRY(sn_mirror_announce(
            mirror, (sn_log_record){.kind = SN_RECORD_SWITCH, .layer = layer->number}));
    }
    sn_mirrored_layer *own = sn_bits_find(mirror->bits, layer->number);
    if (own == NULL) {
        return sn_store_lost_shard(mirror->remote, layer, shard, "is missing");
    }
    sn_shard_state *states = calloc(layer->geometry.shards, sizeof *states);
    sn_store *store = mirror->bits->filter->store;
    seen_status status =
        states != NULL ? store->ops->survey(store, layer, false, states) : sn_out_of_memory();
    uint64_t count = status == SEEN_OK ? states[shard].count + added : 0;
    free(states);
    SN_TRY(status);
    /* The checkpoint comes first, so that this mirror never has items that other mirrors cannot
     * learn of. */
    SN_TRY(mirror->remote->ops->log->checkpoint_shard(mirror->remote, layer, shard, blocks, count));
    return sn_mirror_announce(
        mirror, (sn_log_record){.kind = SN_RECORD_RELOAD, .layer = layer->number, .shard = shard});
}

static seen_status merge_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                               const uint8_t *blocks, uint64_t added) {
    sn_mirror *mirror = sn_mirror_of(store);
    SN_TRY(sn_mirror_lock(mirror));
    return sn_mirror_unlock(mirror, merge_shard_locked(mirror, layer, shard, blocks, added));
}

/* The table has no entries for the root, the leases or the clock. Callers reach those through the
 * Redis store itself. */
static const sn_store_ops operations = {.close = close_store,
                                        .read_marks = read_marks,
                                        .raise_mark = raise_mark,
                                        .read_layers = read_layers,
                                        .check_room = check_room,
                                        .make_layer = make_layer,
                                        .seal_layer = seal_layer,
                                        .remove_layer = remove_layer,
                                        .pass = sn_mirror_pass,
                                        .survey = survey,
                                        .read_shard = read_shard,
                                        .merge_shard = merge_shard,
                                        .repair_shard = repair_shard,
                                        .examine = sn_examine_log};

sn_mirror *sn_mirror_behind(sn_bloom *filter) {
    return filter != NULL && filter->store->ops == &operations ? sn_mirror_of(filter->store) : NULL;
}

seen_status sn_mirror_attach(sn_bloom *filter, bool writable) {
    sn_mirror *mirror = calloc(1, sizeof *mirror);
    if (mirror == NULL) {
        return sn_out_of_memory();
    }
    mirror->store.ops = &operations;
    mirror->store.location = filter->set.location;
    mirror->store.batch_limit = SN_RECORD_ITEMS;
    mirror->store.staleness_ms = SN_STALENESS_MS;
    mirror->remote = filter->store;
    mirror->root = *filter->root;
    mirror->first_layer_size = sn_layer_size(&filter->view.layers[0].geometry);
    mirror->settles = true;
    mirror->latch = (sn_latch)SN_LATCH(false);
    pthread_mutex_init(&mirror->lookup_mutex, NULL);
    filter->store = &mirror->store;

    sn_cursor *cursor = &mirror->cursor;
    cursor->store = mirror->remote;
    cursor->reader = &sn_replay;
    cursor->writable = writable;
    cursor->gap = SN_NO_POSITION;
    SN_TRY(sn_random(&cursor->last_tag));
    return writable && filter->view.marks.at[SN_LOG_MADE] == 0 ? sn_mirror_sync(mirror, false)
                                                               : SEEN_OK;
}
