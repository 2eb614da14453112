/* Refills the checkpoint by opening it as a plain Bloom filter, and running the ordinary merge into
 * it. For that merge, two entries of the store's table are replaced. */
#include "set/mirror/refill.h"

#include "set/bloom/bloom.h"
#include "set/bloom/whole.h"
#include "store/log.h"
#include "util/error.h"

/* A copy of a store's table in which read_shard and merge_shard are replaced, with the state that
 * the replacements need. They find it by casting `store->ops`. */
typedef struct guarded_ops {
    sn_store_ops ops;
    const sn_store_ops *original;
    uint64_t cleared_mark;
    uint64_t count; /* of the shard that is being merged, which a merge reads first */
} guarded_ops;

/* Replaces read_shard. It remembers the shard's count for merge_unless_cleared. */
static seen_status read_and_keep_count(sn_store *store, const sn_layer *layer, uint32_t shard,
                                       uint8_t *blocks, uint64_t *count) {
    guarded_ops *guarded = (guarded_ops *)store->ops;
    SN_TRY(guarded->original->read_shard(store, layer, shard, blocks, count));
    guarded->count = *count;
    return SEEN_OK;
}

/* Replaces merge_shard, and cancels the merge if the filter has been cleared. The merge reads the
 * marks whenever it learns of a layer, so the store knows of a clear before anything is written to
 * the layer that the clear made.
 *
 * It writes with checkpoint_shard, which stores bits and count in one step. A plain merge may lose
 * the count, and mirrors never load a shard whose count is 0. */
static seen_status merge_unless_cleared(sn_store *store, const sn_layer *layer, uint32_t shard,
                                        const uint8_t *blocks, uint64_t added) {
    const guarded_ops *guarded = (const guarded_ops *)store->ops;
    return store->cleared_mark > guarded->cleared_mark
               ? SEEN_ERR_CANCELLED
               : guarded->original->log->checkpoint_shard(store, layer, shard, blocks,
                                                          guarded->count + added);
}

/* Merges `bits` into `checkpoint`, whose store has the guarded table meanwhile. */
static seen_status merge_guarded(sn_bloom *bits, sn_bloom *checkpoint, uint64_t cleared_mark) {
    sn_store *store = checkpoint->store;
    if (checkpoint->root->id != bits->root->id) {
        return sn_store_replaced(store);
    }
    guarded_ops guarded = {*store->ops, store->ops, cleared_mark, 0};
    guarded.ops.read_shard = read_and_keep_count;
    guarded.ops.merge_shard = merge_unless_cleared;
    store->ops = &guarded.ops;
    seen_status status = sn_bloom_merge_from_bloom(&checkpoint->set, bits, true, (sn_progress){0});
    store->ops = guarded.original;
    return status == SEEN_ERR_CANCELLED ? SEEN_OK : status;
}

seen_status sn_refill(sn_store *remote, sn_bloom *bits, uint64_t cleared_mark) {
    sn_stored *stored;
    SN_TRY(sn_stored_open(remote->location, &(seen_options){0}, &stored));
    sn_set *checkpoint = NULL;
    seen_status status = sn_bloom_open(stored, &sn_bloom_ops, &(seen_options){0}, &checkpoint);
    status =
        status == SEEN_OK ? merge_guarded(bits, sn_bloom_of(checkpoint), cleared_mark) : status;
    sn_set_close(checkpoint);
    return status;
}
