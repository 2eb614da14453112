/* A batch in a file: the kernel, straight on the mapped blocks. */
#include <stdlib.h>

#include "store/file/file.h"
#include "util/error.h"

/* The items that are not answered yet, and the layer that they have come to. */
typedef struct walk {
    sn_file_store *file;
    sn_visit *visit;
    const sn_hash *hashes;
    const uint32_t *origins; /* NULL while no item has left */
    size_t count;
    const sn_layer *layer;
    sn_bitmap bitmap;
    size_t touched; /* shards in file->touched */
} walk;

static uint32_t origin_of(const walk *w, size_t i) {
    return w->origins != NULL ? w->origins[i] : (uint32_t)i;
}

static uint8_t *count_field(const walk *w, uint32_t shard) {
    return sn_file_header(&w->bitmap, shard) + SN_COUNT_AT;
}

static void reset_tallies(const walk *w) {
    for (size_t i = 0; i < w->touched; i++) {
        w->file->tallies[w->file->touched[i]] = 0;
    }
}

static seen_status ensure_tallies(sn_file_store *file, size_t shards) {
    if (shards > file->tally_count) {
        uint32_t *tallies = calloc(shards, sizeof *tallies);
        if (tallies == NULL) {
            return sn_out_of_memory();
        }
        free(file->tallies);
        file->tallies = tallies;
        file->tally_count = shards;
    }
    return SEEN_OK;
}

/* Moves to a layer, and checks each shard that the items fall in. */
static seen_status reach_layer(walk *w, const sn_layer *layer) {
    sn_file_store *file = w->file;
    w->layer = layer;
    SN_TRY(sn_file_bitmap(file, layer, &w->bitmap));
    SN_TRY(ensure_tallies(file, layer->geometry.shards));
    const sn_geometry geometry = layer->geometry;
    size_t touched = 0;
    for (size_t i = 0; i < w->count; i++) {
        uint32_t shard = sn_shard_of(&geometry, w->hashes[i]);
        file->touched[touched] = shard;
        touched += file->tallies[shard] == 0;
        file->tallies[shard] = 1;
    }
    w->touched = touched;
    reset_tallies(w);
    for (size_t i = 0; i < touched; i++) {
        const char *problem = sn_file_shard_problem(file, layer, &w->bitmap, file->touched[i]);
        if (problem != NULL) {
            return sn_store_lost_shard(&file->store, layer, file->touched[i], problem);
        }
    }
    return SEEN_OK;
}

/* Keeps the items whose flag in file->absent is set, and gives the others `answer`. */
static void keep_flagged(walk *w, seen_answer answer) {
    size_t kept = 0;
    for (size_t i = 0; i < w->count; i++) {
        uint32_t origin = origin_of(w, i);
        uint8_t keep = w->file->absent[i];
        w->visit->answers[origin] = keep ? SEEN_SKIPPED : answer;
        w->file->pending[kept] = w->hashes[i];
        w->file->origins[kept] = origin;
        kept += keep;
    }
    w->hashes = w->file->pending;
    w->origins = w->file->origins;
    w->count = kept;
}

static void answer_present(walk *w) {
    sn_kernel_run(&w->bitmap, w->hashes, w->count, false, w->file->absent);
    keep_flagged(w, SEEN_OLD);
}

static void cut_to_room(walk *w) {
    uint64_t quota = sn_shard_quota(w->layer);
    for (size_t i = 0; i < w->count; i++) {
        uint32_t shard = sn_shard_of(&w->layer->geometry, w->hashes[i]);
        uint64_t stored = sn_get(count_field(w, shard), 8);
        w->file->absent[i] = stored + w->file->tallies[shard]++ < quota;
        w->visit->full |= stored >= quota;
    }
    reset_tallies(w);
    keep_flagged(w, SEEN_SKIPPED);
}

static void answer_rest(const walk *w) {
    sn_file_store *file = w->file;
    const sn_geometry geometry = w->layer->geometry;
    bool add = w->visit->add;
    sn_kernel_run(&w->bitmap, w->hashes, w->count, add, file->absent);
    for (size_t i = 0; i < w->count; i++) {
        uint8_t absent = file->absent[i];
        file->tallies[sn_shard_of(&geometry, w->hashes[i])] += absent & add;
        w->visit->answers[origin_of(w, i)] = absent ? SEEN_NEW : SEEN_OLD;
    }
    for (size_t i = 0; i < w->touched; i++) {
        uint32_t shard = file->touched[i];
        uint64_t count = sn_get(count_field(w, shard), 8) + file->tallies[shard];
        if (file->tallies[shard] != 0) {
            sn_put(count_field(w, shard), 8, count);
        }
        w->visit->counted_items += count;
    }
    w->visit->counted_shards = w->touched;
    reset_tallies(w);
}

static seen_status visit_locked(sn_file_store *file, sn_visit *visit) {
    walk w = {.file = file, .visit = visit, .hashes = visit->hashes, .count = visit->count};
    const sn_layer *last = &visit->layers[visit->layer_count - 1];
    /* The lock covers the marks too, so they do the work that seals do in Redis. */
    sn_marks marks;
    SN_TRY(sn_file_marks(file, &marks));
    visit->stale = marks.at[SN_MADE] != last->number + 1;
    atomic_store_explicit(&file->leased, sn_file_lease_extent(file).size != 0,
                          memory_order_relaxed);
    if (visit->stale && visit->add) {
        return SEEN_OK;
    }
    for (size_t older = visit->layer_count - 1; older-- > 0;) {
        SN_TRY(reach_layer(&w, &visit->layers[older]));
        answer_present(&w);
    }
    SN_TRY(reach_layer(&w, last));
    if (visit->add && visit->bounded) {
        answer_present(&w);
        cut_to_room(&w);
    }
    answer_rest(&w);
    return SEEN_OK;
}

seen_status sn_file_visit(sn_store *store, sn_visit *visit) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_enter(file, visit->add));
    return sn_file_leave(file, visit_locked(file, visit));
}
