/* The base of a mirrored filter: its copy in a worker's memory, and the work on it in its store.
 *
 * In memory, each layer is one mapping, so that the kernel can take a whole batch through it. The
 * system gives that mapping its pages only as shards are read into it. A shard is written once, and
 * then flagged as loaded, so the threads that check items need no lock. */
#include "set/bloom/base.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "core/bytes.h"
#include "core/kernel.h"
#include "core/schedule.h"
#include "set/bloom/chain.h"
#include "set/bloom/doctor.h"
#include "set/bloom/inspect.h"
#include "set/bloom/whole.h"
#include "util/error.h"

enum {
    CHECKED_AT_ONCE = 2048, /* hashes */
    /* One read of the store takes shards until it has this many, or this many bytes. */
    SHARDS_AT_ONCE = 256,
    BYTES_AT_ONCE = SN_MAX_SHARD
};

typedef struct held_shard {
    atomic_bool loaded;
    bool queued;    /* it is among the reads that are about to be made */
    uint64_t count; /* once the shard is loaded, this is the count that came with its bits */
} held_shard;

typedef struct held_layer {
    sn_layer layer;
    uint8_t *blocks; /* NULL until a shard is read */
    held_shard *shards;
    _Atomic uint32_t unloaded; /* how many shards are not loaded */
    atomic_bool retired;
    _Atomic double error_rate; /* with the items that it holds */
} held_layer;

struct sn_base {
    sn_bloom *chain;
    size_t count;
    held_layer layers[SN_MAX_LAYERS];
};

static size_t mapping_size(const held_layer *held) {
    return held->layer.geometry.shards * sn_blocks_size(&held->layer.geometry);
}

static uint8_t *blocks_of(const held_layer *held, uint32_t shard) {
    return held->blocks + shard * sn_blocks_size(&held->layer.geometry);
}

static sn_hash hash_in(const held_layer *held, sn_hash hash) {
    uint32_t width = held->layer.fingerprint_width;
    return width != 0 ? sn_fingerprint_hash(hash.place, width) : hash;
}

static bool is_live(const sn_base *base, const held_layer *held, uint64_t now) {
    return !held->retired && now < sn_generation_expiry(base->chain->root, held->layer.generation);
}

/* Takes the status of work on a layer. If the layer seems lost but was retired, that is no error.
 */
static seen_status allow_for_retirement(sn_base *base, held_layer *held, seen_status status) {
    if (status == SEEN_ERR_LOST && sn_layer_was_retired(base->chain, &held->layer)) {
        held->retired = true;
        return SEEN_OK;
    }
    return status;
}

/* ---- Opening ---- */

/* Takes the counts of the shards that are not loaded, and works out the layer's error rate. */
static void take_counts(held_layer *held, const sn_shard_state *states) {
    uint64_t sum = 0;
    for (uint32_t shard = 0; shard < held->layer.geometry.shards; shard++) {
        if (!held->shards[shard].loaded) {
            held->shards[shard].count = states[shard].count;
        }
        sum += held->shards[shard].count;
    }
    held->error_rate = sn_layer_error_rate(&held->layer, sum);
}

/* A lost shard is no error yet, so that the items in the other shards still get their answers. */
static seen_status open_layer(sn_base *base, held_layer *held, const sn_layer *layer) {
    held->layer = *layer;
    held->unloaded = layer->geometry.shards;
    held->shards = calloc(layer->geometry.shards, sizeof *held->shards);
    if (held->shards == NULL) {
        return sn_out_of_memory();
    }
    sn_shard_state *states;
    seen_status status = sn_survey_layer(base->chain, layer, false, &states);
    if (status == SEEN_OK) {
        take_counts(held, states);
        free(states);
    }
    return allow_for_retirement(base, held, status);
}

static seen_status open_layers(sn_base *base) {
    sn_view view = {0};
    SN_TRY(sn_view_refresh(base->chain, &view, false));
    for (size_t i = 0; i < view.count; i++) {
        SN_TRY(open_layer(base, &base->layers[base->count++], &view.layers[i]));
    }
    return SEEN_OK;
}

seen_status sn_base_open(sn_stored *stored, sn_base **base) {
    sn_base *fresh = calloc(1, sizeof *fresh);
    if (fresh == NULL) {
        return sn_out_of_memory();
    }
    fresh->chain = sn_bloom_new(stored, NULL);
    seen_status status = fresh->chain != NULL ? open_layers(fresh) : sn_out_of_memory();
    if (status != SEEN_OK) {
        sn_base_free(fresh);
        return status;
    }
    *base = fresh;
    return SEEN_OK;
}

void sn_base_free(sn_base *base) {
    if (base == NULL) {
        return;
    }
    for (held_layer *held = base->layers; held < base->layers + base->count; held++) {
        if (held->blocks != NULL) {
            munmap(held->blocks, mapping_size(held));
        }
        free(held->shards);
    }
    sn_bloom_free(base->chain);
    free(base);
}

bool sn_base_matches(const sn_base *base, const sn_marks *marks) {
    return base->count == marks->at[SN_MADE] - marks->at[SN_RETIRED] &&
           (base->count == 0 || base->layers[0].layer.number == marks->at[SN_RETIRED]);
}

/* ---- Checking ---- */

/* Looks up those hashes in one layer which no other layer has been found to have. */
static void check_layer(const held_layer *held, const sn_hash *hashes, size_t count,
                        seen_answer *answers) {
    sn_hash open[CHECKED_AT_ONCE];
    uint16_t origins[CHECKED_AT_ONCE];
    size_t open_count = 0;
    const sn_geometry *geometry = &held->layer.geometry;
    bool is_whole = held->unloaded == 0;
    for (size_t i = 0; i < count; i++) {
        sn_hash hash = hash_in(held, hashes[i]);
        bool is_open = answers[i] != SEEN_OLD;
        if (!is_whole && is_open && !held->shards[sn_shard_of(geometry, hash)].loaded) {
            answers[i] = SEEN_SKIPPED;
            continue;
        }
        open[open_count] = hash;
        origins[open_count] = (uint16_t)i;
        open_count += is_open;
    }
    if (open_count == 0) {
        return;
    }
    uint8_t absent[CHECKED_AT_ONCE];
    sn_bitmap bitmap = {*geometry, held->blocks, sn_blocks_size(geometry)};
    sn_kernel_sift(&bitmap, open, open_count, absent);
    for (size_t i = 0; i < open_count; i++) {
        answers[origins[i]] = absent[i] ? answers[origins[i]] : SEEN_OLD;
    }
}

/* The newest layers go first, since they are the largest and so settle the most repeats. */
void sn_base_check(const sn_base *base, uint64_t now, const sn_hash *hashes, size_t count,
                   seen_answer *answers) {
    for (size_t first = 0; first < count; first += CHECKED_AT_ONCE) {
        size_t run = sn_min(CHECKED_AT_ONCE, count - first);
        memset(answers + first, SEEN_NEW, run);
        for (size_t i = base->count; i-- > 0;) {
            if (is_live(base, &base->layers[i], now)) {
                check_layer(&base->layers[i], hashes + first, run, answers + first);
            }
        }
    }
}

/* ---- Loading ---- */

/* Shards that are to be read together. */
typedef struct read_queue {
    sn_base *base;
    size_t count;
    uint64_t bytes;
    held_layer *layers[SHARDS_AT_ONCE];
    sn_shard_read reads[SHARDS_AT_ONCE];
} read_queue;

static seen_status no_memory(const sn_base *base, const char *reason) {
    return sn_fail(SEEN_ERR_MEMORY,
                   "%s is mirrored, and this worker cannot have the %" PRIu64
                   " more bytes for its Bloom layers: %s; `seen serve` can hold one mirror for a "
                   "whole host",
                   sn_bloom_name(base->chain), sn_base_unloaded_bytes(base), reason);
}

static seen_status map_layer(const sn_base *base, held_layer *held) {
    void *memory = mmap(NULL, mapping_size(held), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) {
        return no_memory(base, "the system refuses them");
    }
    /* With small pages, each lookup in a large layer would wait for a page walk too. */
    (void)madvise(memory, mapping_size(held), MADV_HUGEPAGE);
    held->blocks = memory;
    return SEEN_OK;
}

static seen_status read_queued(read_queue *queue) {
    /* The system may grant memory that it does not have, and kill the worker when that is used. */
    if (queue->bytes > seen_spare_memory()) {
        return no_memory(queue->base, "its host or container has less free");
    }
    for (size_t i = 0; i < queue->count; i++) {
        held_layer *held = queue->layers[i];
        if (held->blocks == NULL) {
            SN_TRY(map_layer(queue->base, held));
        }
        queue->reads[i].blocks = blocks_of(held, queue->reads[i].shard);
    }
    sn_store *store = queue->base->chain->store;
    seen_status status = SEEN_ERR_LOST;
    if (store->ops->read_shards != NULL) {
        status = store->ops->read_shards(store, queue->reads, queue->count);
    }
    /* Reading each shard alone shows which layer is missing, and so whether that was retired. */
    bool read_alone = status == SEEN_ERR_LOST;
    SN_TRY(read_alone ? SEEN_OK : status);
    for (size_t i = 0; i < queue->count; i++) {
        held_layer *held = queue->layers[i];
        sn_shard_read *read = &queue->reads[i];
        if (read_alone && !held->retired) {
            SN_TRY(allow_for_retirement(queue->base, held,
                                        store->ops->read_shard(store, read->layer, read->shard,
                                                               read->blocks, &read->count)));
        }
        if (!held->retired) {
            held->shards[read->shard].count = read->count;
            held->shards[read->shard].loaded = true;
            held->unloaded--;
        }
    }
    return SEEN_OK;
}

/* Loads the queued shards, and leaves the queue empty. */
static seen_status flush(read_queue *queue) {
    seen_status status = queue->count > 0 ? read_queued(queue) : SEEN_OK;
    for (size_t i = 0; i < queue->count; i++) {
        queue->layers[i]->shards[queue->reads[i].shard].queued = false;
    }
    queue->count = 0;
    queue->bytes = 0;
    return status;
}

static bool is_wanted(const held_layer *held, uint32_t shard) {
    return !held->retired && !held->shards[shard].loaded && !held->shards[shard].queued;
}

static seen_status enqueue(read_queue *queue, held_layer *held, uint32_t shard) {
    held->shards[shard].queued = true;
    queue->layers[queue->count] = held;
    queue->reads[queue->count++] = (sn_shard_read){.layer = &held->layer, .shard = shard};
    queue->bytes += sn_blocks_size(&held->layer.geometry);
    return queue->count == SHARDS_AT_ONCE || queue->bytes >= BYTES_AT_ONCE ? flush(queue) : SEEN_OK;
}

seen_status sn_base_load(sn_base *base, const sn_hash *hashes, size_t count) {
    read_queue queue = {.base = base};
    for (held_layer *held = base->layers; held < base->layers + base->count; held++) {
        for (size_t i = 0; i < count && held->unloaded > 0; i++) {
            uint32_t shard = sn_shard_of(&held->layer.geometry, hash_in(held, hashes[i]));
            if (is_wanted(held, shard)) {
                SN_TRY(enqueue(&queue, held, shard));
            }
        }
    }
    return flush(&queue);
}

seen_status sn_base_load_more(sn_base *base, uint64_t bytes) {
    read_queue queue = {.base = base};
    uint64_t taken = 0;
    for (held_layer *held = base->layers; held < base->layers + base->count; held++) {
        for (uint32_t shard = 0; shard < held->layer.geometry.shards; shard++) {
            if (taken < sn_max(bytes, 1) && is_wanted(held, shard)) {
                taken += sn_shard_size(&held->layer.geometry);
                SN_TRY(enqueue(&queue, held, shard));
            }
        }
    }
    return flush(&queue);
}

/* ---- Figures ---- */

uint64_t sn_base_unloaded_bytes(const sn_base *base) {
    uint64_t bytes = 0;
    for (const held_layer *held = base->layers; held < base->layers + base->count; held++) {
        bytes += held->retired ? 0 : held->unloaded * sn_shard_size(&held->layer.geometry);
    }
    return bytes;
}

uint64_t sn_base_size(const sn_base *base, uint64_t now) {
    uint64_t bytes = 0;
    for (const held_layer *held = base->layers; held < base->layers + base->count; held++) {
        bytes += is_live(base, held, now) ? sn_layer_size(&held->layer.geometry) : 0;
    }
    return bytes;
}

double sn_base_error_rate(const sn_base *base, uint64_t generation) {
    double rate = 0;
    for (const held_layer *held = base->layers; held < base->layers + base->count; held++) {
        if (!held->retired && held->layer.generation == generation) {
            rate += held->error_rate;
        }
    }
    return rate;
}

/* ---- Putting back what the store has lost ---- */

static seen_status audit_shard(sn_base *base, const held_layer *held, uint32_t shard,
                               const sn_shard_state *state, bool *restored) {
    sn_store *store = base->chain->store;
    if (state->problem != NULL) {
        return sn_store_lost_shard(store, &held->layer, shard, state->problem);
    }
    uint64_t count = held->shards[shard].count;
    if (held->shards[shard].loaded && state->count < count) {
        SN_TRY(
            store->ops->restore_shard(store, &held->layer, shard, blocks_of(held, shard), count));
        *restored = true;
    }
    return SEEN_OK;
}

static seen_status audit_layer(sn_base *base, held_layer *held, bool *restored) {
    sn_shard_state *states;
    SN_TRY(sn_survey_layer(base->chain, &held->layer, false, &states));
    seen_status status = SEEN_OK;
    for (uint32_t shard = 0; shard < held->layer.geometry.shards && status == SEEN_OK; shard++) {
        status = audit_shard(base, held, shard, &states[shard], restored);
    }
    take_counts(held, states);
    free(states);
    return status;
}

seen_status sn_base_audit(sn_base *base, bool *restored) {
    *restored = false;
    for (held_layer *held = base->layers; held < base->layers + base->count; held++) {
        if (!held->retired) {
            SN_TRY(allow_for_retirement(base, held, audit_layer(base, held, restored)));
        }
    }
    return SEEN_OK;
}

static seen_status read_held_shard(void *context, sn_shard_read *shard) {
    const sn_base *base = *(const sn_base **)context;
    const held_layer *held = &base->layers[shard->layer->number - base->layers[0].layer.number];
    memcpy(shard->blocks, blocks_of(held, shard->shard), sn_blocks_size(&held->layer.geometry));
    shard->count = held->shards[shard->shard].count;
    return SEEN_OK;
}

seen_status sn_base_save(const sn_base *base, sn_stored *to) {
    if (sn_base_unloaded_bytes(base) > 0) {
        return sn_fail(SEEN_ERR_NOT_FOUND, "this worker has not loaded all of %s",
                       sn_bloom_name(base->chain));
    }
    sn_view view = {0};
    for (const held_layer *held = base->layers; held < base->layers + base->count; held++) {
        if (!held->retired) {
            view.layers[view.count++] = held->layer;
        }
    }
    return sn_copy_layers(&view, (sn_shard_source){.read = read_held_shard, .context = &base}, to);
}

/* ---- The base in its store ----
 *
 * Each of these works through a handle on the chain that lasts for the one call. */

/* Frees the chain, and passes on the status of the work on it. */
static seen_status finish(sn_bloom *chain, seen_status status) {
    sn_bloom_free(chain);
    return status;
}

static seen_status begin(sn_stored *stored, sn_bloom **chain) {
    *chain = sn_bloom_new(stored, NULL);
    return *chain != NULL ? SEEN_OK : sn_out_of_memory();
}

seen_status sn_base_describe(sn_stored *stored, seen_detail detail, seen_info *info,
                             seen_layer_fn each_layer, void *context) {
    sn_bloom *chain;
    SN_TRY(begin(stored, &chain));
    SN_TRY(finish(chain, sn_bloom_measure(chain, detail, info, each_layer, context)));
    info->next_step_items = info->next_step_bytes = 0; /* a base never grows */
    return SEEN_OK;
}

seen_status sn_base_doctor(sn_stored *stored, bool repair, const sn_reporter *reporter,
                           bool *changed) {
    sn_bloom *chain;
    *changed = false;
    SN_TRY(begin(stored, &chain));
    return finish(chain, sn_doctor_layers(chain, repair, reporter, changed));
}

seen_status sn_base_expire(sn_stored *stored, uint64_t now) {
    sn_bloom *chain;
    SN_TRY(begin(stored, &chain));
    sn_view view = {0};
    seen_status status = sn_view_refresh(chain, &view, true);
    return finish(chain, status == SEEN_OK ? sn_chain_retire_expired(chain, &view, now) : status);
}

seen_status sn_base_clear(sn_stored *stored) {
    sn_bloom *chain;
    SN_TRY(begin(stored, &chain));
    sn_view view = {0};
    seen_status status = sn_view_refresh(chain, &view, false);
    return finish(chain, status == SEEN_OK ? sn_chain_retire_all(chain, &view) : status);
}

seen_status sn_base_copy(sn_stored *from, sn_stored *to, sn_progress progress) {
    sn_bloom *chain;
    SN_TRY(begin(from, &chain));
    return finish(chain, sn_bloom_copy(&chain->set, to, progress));
}

seen_status sn_base_merge(sn_stored *from, sn_stored *into, sn_table_share tables, bool force,
                          sn_progress progress) {
    sn_bloom *source;
    sn_bloom *target;
    SN_TRY(begin(from, &source));
    seen_status status = begin(into, &target);
    if (status == SEEN_OK) {
        status = finish(target, sn_merge_chains(source, target, &tables, force, progress));
    }
    return finish(source, status);
}
