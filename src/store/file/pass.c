/* Checks and adds items, by running the kernel straight on the mapped blocks.
 *
 * A pass holds the lock. It takes the items through the older layers, newest first, and each layer
 * answers SEEN_OLD for the items that it has. The remaining items are looked up in the last layer,
 * or added to it, and the counts of its shards are raised. If that layer may lack room, the items
 * that do not fit are taken out first, and stay SEEN_SKIPPED.
 *
 * A peek answers for one item without the lock, whose system calls cost far more than the lookup.
 * Bits only rise, so what a peek finds was true at some moment of the call. Two limits make it
 * safe:
 *
 *   - Another process may cut layers off the end of the file at any time, but never the first layer
 *     of a filter that has no window and is not mirrored. So peeks are only for a filter that
 *     consists of that layer.
 *   - A peek cannot check the file's size and name. It trusts the last pass for those, but only for
 *     SNAPSHOT_LIFE_NS, and only during a streak of calls for single items. */
#include <stdlib.h>

#include "core/sizing.h"
#include "store/file/state.h"
#include "util/error.h"
#include "util/system.h"

enum {
    SMALL_BLOCK = 128,       /* bytes, which are two cache lines */
    ITEMS_TO_TOUCH_ALL = 16, /* with this many items for each shard, a batch likely touches all */
    SNAPSHOT_LIFE_NS = 200000,
    MIN_STREAK = 16
};

/* The items of a pass that have no answer yet, and the layer that they have come to. */
typedef struct pass_state {
    sn_file_store *file;
    sn_pass *pass;
    const sn_hash *hashes;
    const uint32_t *indexes; /* of those items in the pass; NULL while all the items remain */
    size_t count;

    const sn_layer *layer;
    sn_bitmap bitmap;
    /* find_touched_shards sets these. */
    size_t touched; /* how many shards are in file->touched */
    bool all_fit;   /* each touched shard stays within its quota even if all items are new */
    sn_count_sample counts; /* the counts of the touched shards */
} pass_state;

static uint32_t index_in_pass(const pass_state *state, size_t i) {
    return state->indexes != NULL ? state->indexes[i] : (uint32_t)i;
}

/* Where the present layer stores the number of items in this shard. */
static uint8_t *count_field(const pass_state *state, uint32_t shard) {
    return sn_file_header(&state->bitmap, shard) + SN_COUNT_AT;
}

/* ---- Moving to a layer ---- */

/* Makes sure that file->tallies has a counter for each of this many shards. */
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

static void reset_tallies(const pass_state *state) {
    for (size_t i = 0; i < state->touched; i++) {
        state->file->tallies[state->file->touched[i]] = 0;
    }
}

static seen_status check_shard(const pass_state *state, uint32_t shard) {
    const char *problem = sn_file_shard_problem(state->file, state->layer, &state->bitmap, shard);
    return problem == NULL ? SEEN_OK
                           : sn_store_lost_shard(&state->file->store, state->layer, shard, problem);
}

/* Lists the shards that the remaining items fall in, checks that each is intact, and reads their
 * counts. */
static seen_status find_touched_shards(pass_state *state) {
    sn_file_store *file = state->file;
    const sn_geometry geometry = state->layer->geometry;
    SN_TRY(ensure_tallies(file, geometry.shards));
    size_t touched = 0;
    /* To avoid a branch, each item's shard is appended, but the list grows only if it is new. */
    for (size_t i = 0; i < state->count; i++) {
        uint32_t shard = sn_shard_of(&geometry, state->hashes[i]);
        file->touched[touched] = shard;
        touched += file->tallies[shard]++ == 0;
    }
    state->touched = touched;
    state->all_fit = true;
    state->counts = (sn_count_sample){0};
    uint64_t quota = sn_shard_quota(state->layer);
    for (size_t i = 0; i < touched; i++) {
        uint32_t shard = file->touched[i];
        uint64_t count = sn_get(count_field(state, shard), 8);
        state->all_fit &= count + file->tallies[shard] <= quota;
        sn_sample_add(&state->counts, count);
    }
    reset_tallies(state);
    for (size_t i = 0; i < touched; i++) {
        SN_TRY(check_shard(state, file->touched[i]));
    }
    return SEEN_OK;
}

/* Finds the layer's blocks, and checks the shards that the items will read. For a large batch in an
 * older layer, checking every shard is quicker than finding out which are touched. */
static seen_status move_to_layer(pass_state *state, const sn_layer *layer, bool is_last) {
    state->layer = layer;
    SN_TRY(sn_file_bitmap(state->file, layer, &state->bitmap));
    if (is_last || state->count < (size_t)layer->geometry.shards * ITEMS_TO_TOUCH_ALL) {
        return find_touched_shards(state);
    }
    for (uint32_t shard = 0; shard < layer->geometry.shards; shard++) {
        SN_TRY(check_shard(state, shard));
    }
    return SEEN_OK;
}

/* ---- Answering ---- */

/* Keeps the items whose flag in file->absent is set, and gives the other items `answer`. The loop
 * has no branch: each item is copied, and the next overwrites it unless it was kept. */
static void keep_flagged_items(pass_state *state, seen_answer answer) {
    size_t kept = 0;
    for (size_t i = 0; i < state->count; i++) {
        uint32_t index = index_in_pass(state, i);
        uint8_t keep = state->file->absent[i];
        state->pass->answers[index] = keep ? SEEN_SKIPPED : answer;
        state->file->remaining[kept] = state->hashes[i];
        state->file->indexes[kept] = index;
        kept += keep;
    }
    state->hashes = state->file->remaining;
    state->indexes = state->file->indexes;
    state->count = kept;
}

/* Answers SEEN_OLD for the items that the present layer has. The other items remain. */
static void answer_items_present(pass_state *state) {
    sn_kernel_sift(&state->bitmap, state->hashes, state->count, state->file->absent);
    if (memchr(state->file->absent, 0, state->count) != NULL) {
        keep_flagged_items(state, SEEN_OLD);
    }
}

/* Keeps as many items as each shard's quota has room for, earliest first. The pass is `full` only
 * if a shard is at its quota already. Otherwise a dropped item may still fit in the next pass,
 * since some of the kept items may be repeats of each other. */
static void drop_items_over_quota(pass_state *state) {
    uint64_t quota = sn_shard_quota(state->layer);
    for (size_t i = 0; i < state->count; i++) {
        uint32_t shard = sn_shard_of(&state->layer->geometry, state->hashes[i]);
        uint64_t stored = sn_get(count_field(state, shard), 8);
        state->file->absent[i] = stored + state->file->tallies[shard]++ < quota;
        state->pass->full |= stored >= quota;
    }
    reset_tallies(state);
    keep_flagged_items(state, SEEN_SKIPPED);
}

/* Keeps as many items as the pass's limit on the whole layer has room for, earliest first. Each
 * shard's count lies on a page of its own, so the counts are all read only if the touched shards
 * suggest that the limit is near. */
static void drop_items_over_limit(pass_state *state) {
    uint64_t limit = state->pass->limit;
    uint32_t shards = state->layer->geometry.shards;
    if (state->count == 0 || sn_count_at_most(&state->counts, shards) + state->count <= limit) {
        return;
    }
    answer_items_present(state);
    sn_count_sample all = {0};
    for (uint32_t shard = 0; shard < shards && state->count > 0; shard++) {
        sn_sample_add(&all, sn_get(count_field(state, shard), 8));
    }
    uint64_t room = limit - sn_min(limit, sn_count_at_most(&all, shards));
    state->pass->full = state->count > 0 && room == 0;
    state->count = sn_min(state->count, room);
}

/* Looks the remaining items up in the last layer, or adds them, and updates its shards' counts. */
static void answer_from_last_layer(const pass_state *state) {
    sn_file_store *file = state->file;
    const sn_geometry geometry = state->layer->geometry;
    bool add = state->pass->add;
    /* Sifting reads little of a large block for an absent item, but costs extra for an item that is
     * present. So it is used if the last pass found mostly absent items. */
    if (!add && geometry.block_size > SMALL_BLOCK && file->mostly_absent) {
        sn_kernel_sift(&state->bitmap, state->hashes, state->count, file->absent);
    } else {
        sn_kernel_run(&state->bitmap, state->hashes, state->count, add, file->absent);
    }
    size_t absent_count = 0;
    for (size_t i = 0; i < state->count; i++) {
        uint8_t absent = file->absent[i];
        absent_count += absent;
        file->tallies[sn_shard_of(&geometry, state->hashes[i])] += absent & add;
        state->pass->answers[index_in_pass(state, i)] = absent ? SEEN_NEW : SEEN_OLD;
    }
    for (size_t i = 0; i < state->touched; i++) {
        uint32_t shard = file->touched[i];
        uint64_t count = sn_get(count_field(state, shard), 8) + file->tallies[shard];
        if (file->tallies[shard] != 0) {
            sn_put(count_field(state, shard), 8, count);
        }
        sn_store_track_count(&file->store, state->pass, state->layer, shard,
                             count - file->tallies[shard], count);
        state->pass->counted_items += count;
    }
    state->pass->counted_shards = state->touched;
    file->mostly_absent = absent_count > state->count / 2;
    reset_tallies(state);
}

/* ---- A pass ---- */

/* Whether the bitmap is that of the first extent, in the mapping as it is now. */
static bool is_first_extent(const sn_file_store *file, const sn_bitmap *bitmap) {
    return bitmap->blocks ==
           file->mapping.bytes + SN_FILE_DIRECTORY_SIZE + bitmap->geometry.block_size;
}

/* After a pass that succeeded, records what later peeks will rely on, if the filter allows peeks.
 * `bitmap` is that of the last layer. */
static void take_snapshot(sn_file_store *file, const sn_pass *pass, const sn_bitmap *bitmap) {
    if (pass->count != 1 || pass->layer_count != 1 || pass->stale || file->has_window ||
        file->is_mirrored || !is_first_extent(file, bitmap)) {
        return;
    }
    sn_peek_snapshot *snapshot = &file->snapshot;
    uint64_t now = sn_steady_ns();
    bool continues_streak = now < snapshot->valid_until_ns + SNAPSHOT_LIFE_NS;
    snapshot->streak = continues_streak ? sn_min(snapshot->streak + 1, MIN_STREAK) : 0;
    snapshot->valid_until_ns = now + SNAPSHOT_LIFE_NS;
    snapshot->layer = pass->layers[0];
    snapshot->bitmap = *bitmap;
    snapshot->file_size = file->mapping.size;
    memcpy(snapshot->marks, file->mapping.bytes + SN_FILE_MARKS_AT, SN_MARKS_SIZE);
}

static seen_status pass_locked(sn_file_store *file, sn_pass *pass) {
    pass_state state = {.file = file, .pass = pass, .hashes = pass->hashes, .count = pass->count};
    const sn_layer *last = &pass->layers[pass->layer_count - 1];
    /* No layer can be added while the lock is held. So the marks tell for certain whether the
     * caller's last layer is still the last, which in Redis takes seals. */
    sn_marks marks;
    SN_TRY(sn_file_marks(file, &marks));
    pass->stale = marks.at[SN_MADE] != last->number + 1;
    if (pass->stale && pass->add) {
        return SEEN_OK;
    }
    for (size_t older = pass->layer_count - 1; older-- > 0 && state.count > 0;) {
        SN_TRY(move_to_layer(&state, &pass->layers[older], false));
        answer_items_present(&state);
    }
    SN_TRY(move_to_layer(&state, last, true));
    if (pass->add && pass->has_shard_quotas && !state.all_fit) {
        answer_items_present(&state);
        drop_items_over_quota(&state);
    } else if (pass->add && pass->limit != 0) {
        drop_items_over_limit(&state);
    }
    answer_from_last_layer(&state);
    /* A peek uses the item's own hash, in one layer that must be the whole filter. */
    if (marks.at[SN_RETIRED] == last->number && last->fingerprint_width == 0) {
        take_snapshot(file, pass, &state.bitmap);
    }
    return SEEN_OK;
}

seen_status sn_file_pass(sn_store *store, sn_pass *pass) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_lock(file, pass->add));
    return sn_file_unlock(file, pass_locked(file, pass));
}

/* ---- A peek ---- */

/* Keeps earlier reads of the mapping before later reads. ThreadSanitizer does not support fences,
 * and does not see the other processes that make this one necessary. */
static void order_reads(void) {
#ifndef __SANITIZE_THREAD__
    atomic_thread_fence(memory_order_acquire);
#endif
}

/* Answers from the snapshot's layer, or returns SEEN_SKIPPED if only a pass can answer. */
static seen_answer peek_at_snapshot(const sn_file_store *file, sn_hash hash, bool add) {
    const sn_peek_snapshot *snapshot = &file->snapshot;
    const sn_bitmap *bitmap = &snapshot->bitmap;
    const uint8_t *bytes = file->mapping.bytes;
    if (snapshot->streak < MIN_STREAK || file->mapping.size != snapshot->file_size ||
        !is_first_extent(file, bitmap)) {
        return SEEN_SKIPPED;
    }
    const uint8_t *block = sn_block_of(bitmap, hash);
    for (uint32_t line = 0; line < bitmap->geometry.block_size; line += 64) {
        __builtin_prefetch(block + line);
    }
    /* While there are leases, even the add of a repeat must end its lease under the lock. */
    if (sn_steady_ns() >= snapshot->valid_until_ns ||
        (add && sn_file_lease_extent(file).size != 0) ||
        sn_file_shard_problem(file, &snapshot->layer, bitmap,
                              sn_shard_of(&bitmap->geometry, hash)) != NULL) {
        return SEEN_SKIPPED;
    }
    bool absent = sn_missing_lanes(&bitmap->geometry, block, hash) != 0;
    /* Marks only rise. If they are unchanged after the lookup, this layer was still the whole
     * filter during the lookup. */
    order_reads();
    if ((add && absent) || memcmp(bytes + SN_FILE_MARKS_AT, snapshot->marks, SN_MARKS_SIZE) != 0) {
        return SEEN_SKIPPED;
    }
    return absent ? SEEN_NEW : SEEN_OLD;
}

/* Holding the latch's mutex keeps other threads from taking the latch, and so from moving the
 * mapping during the peek. If a thread has the latch already, the peek is skipped. */
seen_answer sn_file_peek(sn_store *store, sn_hash hash, bool add) {
    sn_file_store *file = sn_file_of(store);
    sn_latch *latch = &file->mapping.thread_lock;
    pthread_mutex_lock(&latch->mutex);
    seen_answer answer = latch->taken ? SEEN_SKIPPED : peek_at_snapshot(file, hash, add);
    pthread_mutex_unlock(&latch->mutex);
    return answer;
}
