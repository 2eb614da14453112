#include "store/file/pass.h"

#include <stdlib.h>

#include "core/sizing.h"
#include "store/file/directory.h"
#include "store/file/peek.h"
#include "store/file/shards.h"
#include "util/error.h"

enum {
    SMALL_BLOCK = 128,
    ITEMS_TO_TOUCH_ALL = 16 /* for each shard; with so many, none is likely to be left out */
};

/* The items that are not answered yet, and the layer that they have come to. */
typedef struct walk {
    sn_file_store *file;
    sn_pass *pass;
    const sn_hash *hashes;
    const uint32_t *origins; /* NULL while no item has left */
    size_t count;
    const sn_layer *layer;
    sn_bitmap bitmap;
    size_t touched;         /* shards in file->touched */
    bool roomy;             /* those have room even if all the items are new */
    sn_count_sample counts; /* of those */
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

static seen_status check_shard(const walk *w, uint32_t shard) {
    const char *problem = sn_file_shard_problem(w->file, w->layer, &w->bitmap, shard);
    return problem == NULL ? SEEN_OK
                           : sn_store_lost_shard(&w->file->store, w->layer, shard, problem);
}

/* Finds the shards that the items fall in, checks each, and sees whether all have room. */
static seen_status find_shards(walk *w) {
    sn_file_store *file = w->file;
    const sn_geometry geometry = w->layer->geometry;
    SN_TRY(ensure_tallies(file, geometry.shards));
    size_t touched = 0;
    for (size_t i = 0; i < w->count; i++) {
        uint32_t shard = sn_shard_of(&geometry, w->hashes[i]);
        file->touched[touched] = shard;
        touched += file->tallies[shard]++ == 0;
    }
    w->touched = touched;
    w->roomy = true;
    w->counts = (sn_count_sample){0};
    uint64_t quota = sn_shard_quota(w->layer);
    for (size_t i = 0; i < touched; i++) {
        uint32_t shard = file->touched[i];
        uint64_t count = sn_get(count_field(w, shard), 8);
        w->roomy &= count + file->tallies[shard] <= quota;
        sn_sample_add(&w->counts, count);
    }
    reset_tallies(w);
    for (size_t i = 0; i < touched; i++) {
        SN_TRY(check_shard(w, file->touched[i]));
    }
    return SEEN_OK;
}

static seen_status reach_layer(walk *w, const sn_layer *layer, bool last) {
    w->layer = layer;
    SN_TRY(sn_file_bitmap(w->file, layer, &w->bitmap));
    if (last || w->count < (size_t)layer->geometry.shards * ITEMS_TO_TOUCH_ALL) {
        return find_shards(w);
    }
    for (uint32_t shard = 0; shard < layer->geometry.shards; shard++) {
        SN_TRY(check_shard(w, shard));
    }
    return SEEN_OK;
}

/* Keeps the items whose flag in file->absent is set, and gives the others `answer`. */
static void keep_flagged(walk *w, seen_answer answer) {
    size_t kept = 0;
    for (size_t i = 0; i < w->count; i++) {
        uint32_t origin = origin_of(w, i);
        uint8_t keep = w->file->absent[i];
        w->pass->answers[origin] = keep ? SEEN_SKIPPED : answer;
        w->file->pending[kept] = w->hashes[i];
        w->file->origins[kept] = origin;
        kept += keep;
    }
    w->hashes = w->file->pending;
    w->origins = w->file->origins;
    w->count = kept;
}

static void answer_present(walk *w) {
    sn_kernel_sift(&w->bitmap, w->hashes, w->count, w->file->absent);
    if (memchr(w->file->absent, 0, w->count) != NULL) {
        keep_flagged(w, SEEN_OLD);
    }
}

static void cut_to_room(walk *w) {
    uint64_t quota = sn_shard_quota(w->layer);
    for (size_t i = 0; i < w->count; i++) {
        uint32_t shard = sn_shard_of(&w->layer->geometry, w->hashes[i]);
        uint64_t stored = sn_get(count_field(w, shard), 8);
        w->file->absent[i] = stored + w->file->tallies[shard]++ < quota;
        w->pass->full |= stored >= quota;
    }
    reset_tallies(w);
    keep_flagged(w, SEEN_SKIPPED);
}

/* Each header lies on a page of its own, so all are read only when the limit may be near. */
static void cut_to_limit(walk *w) {
    uint64_t limit = w->pass->limit;
    uint32_t shards = w->layer->geometry.shards;
    if (w->count == 0 || sn_count_at_most(&w->counts, shards) + w->count <= limit) {
        return;
    }
    answer_present(w);
    sn_count_sample all = {0};
    for (uint32_t shard = 0; shard < shards && w->count > 0; shard++) {
        sn_sample_add(&all, sn_get(count_field(w, shard), 8));
    }
    uint64_t room = limit - sn_min(limit, sn_count_at_most(&all, shards));
    w->pass->full = w->count > 0 && room == 0;
    w->count = sn_min(w->count, room);
}

static void answer_rest(const walk *w) {
    sn_file_store *file = w->file;
    const sn_geometry geometry = w->layer->geometry;
    bool add = w->pass->add;
    /* Sifting spares most of a large block, but costs extra for an item that is there. */
    if (!add && geometry.block_size > SMALL_BLOCK && file->mostly_absent) {
        sn_kernel_sift(&w->bitmap, w->hashes, w->count, file->absent);
    } else {
        sn_kernel_run(&w->bitmap, w->hashes, w->count, add, file->absent);
    }
    size_t absent_count = 0;
    for (size_t i = 0; i < w->count; i++) {
        uint8_t absent = file->absent[i];
        absent_count += absent;
        file->tallies[sn_shard_of(&geometry, w->hashes[i])] += absent & add;
        w->pass->answers[origin_of(w, i)] = absent ? SEEN_NEW : SEEN_OLD;
    }
    for (size_t i = 0; i < w->touched; i++) {
        uint32_t shard = file->touched[i];
        uint64_t count = sn_get(count_field(w, shard), 8) + file->tallies[shard];
        if (file->tallies[shard] != 0) {
            sn_put(count_field(w, shard), 8, count);
        }
        sn_store_track_count(&file->store, w->pass, w->layer, shard, count - file->tallies[shard],
                             count);
        w->pass->counted_items += count;
    }
    w->pass->counted_shards = w->touched;
    file->mostly_absent = absent_count > w->count / 2;
    reset_tallies(w);
}

static seen_status pass_locked(sn_file_store *file, sn_pass *pass) {
    walk w = {.file = file, .pass = pass, .hashes = pass->hashes, .count = pass->count};
    const sn_layer *last = &pass->layers[pass->layer_count - 1];
    /* The lock covers the marks too, so they do the work that seals do in Redis. */
    sn_marks marks;
    SN_TRY(sn_file_marks(file, &marks));
    pass->stale = marks.at[SN_MADE] != last->number + 1;
    atomic_store_explicit(&file->leased, sn_file_lease_extent(file).size != 0,
                          memory_order_relaxed);
    if (pass->stale && pass->add) {
        return SEEN_OK;
    }
    for (size_t older = pass->layer_count - 1; older-- > 0 && w.count > 0;) {
        SN_TRY(reach_layer(&w, &pass->layers[older], false));
        answer_present(&w);
    }
    SN_TRY(reach_layer(&w, last, true));
    if (pass->add && pass->bounded && !w.roomy) {
        answer_present(&w);
        cut_to_room(&w);
    } else if (pass->add && pass->limit != 0) {
        cut_to_limit(&w);
    }
    answer_rest(&w);
    sn_file_allow_peeks(file, pass, &w.bitmap);
    return SEEN_OK;
}

seen_status sn_file_pass(sn_store *store, sn_pass *pass) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_enter(file, pass->add));
    return sn_file_leave(file, pass_locked(file, pass));
}
