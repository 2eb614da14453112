#include "set/mirror/refill.h"

#include "set/bloom/bloom.h"
#include "set/bloom/whole.h"
#include "store/log.h"
#include "util/error.h"

/* A store's table, with another read_shard and merge_shard. */
typedef struct guarded_ops {
    sn_store_ops ops;
    const sn_store_ops *plain;
    uint64_t cleared;
    uint64_t count; /* of the shard that is being merged, which a merge reads first */
} guarded_ops;

static seen_status read_and_note(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 uint8_t *blocks, uint64_t *count) {
    guarded_ops *guarded = (guarded_ops *)store->ops;
    SN_TRY(guarded->plain->read_shard(store, layer, shard, blocks, count));
    guarded->count = *count;
    return SEEN_OK;
}

/* Layers are read with the marks, so one that a clear has made is known for that by now.
 * It folds, since a plain merge may lose its count, and a shard with none is never loaded. */
static seen_status merge_unless_cleared(sn_store *store, const sn_layer *layer, uint32_t shard,
                                        const uint8_t *blocks, uint64_t added) {
    const guarded_ops *guarded = (const guarded_ops *)store->ops;
    return store->cleared_mark > guarded->cleared
               ? SEEN_ERR_CANCELLED
               : guarded->plain->log->fold_shard(store, layer, shard, blocks,
                                                 guarded->count + added);
}

static seen_status merge(sn_bloom *bits, sn_bloom *checkpoint, uint64_t cleared) {
    sn_store *store = checkpoint->store;
    if (checkpoint->root->id != bits->root->id) {
        return sn_store_replaced(store);
    }
    guarded_ops guarded = {*store->ops, store->ops, cleared, 0};
    guarded.ops.read_shard = read_and_note;
    guarded.ops.merge_shard = merge_unless_cleared;
    store->ops = &guarded.ops;
    seen_status status = sn_bloom_merge_from_bloom(&checkpoint->set, bits, true, (sn_progress){0});
    store->ops = guarded.plain;
    return status == SEEN_ERR_CANCELLED ? SEEN_OK : status;
}

seen_status sn_refill(sn_store *remote, sn_bloom *bits, uint64_t cleared) {
    sn_stored *stored;
    SN_TRY(sn_stored_open(remote->location, &(seen_options){0}, &stored));
    sn_set *checkpoint = NULL;
    seen_status status = sn_bloom_open(stored, &sn_bloom_ops, &(seen_options){0}, &checkpoint);
    status = status == SEEN_OK ? merge(bits, sn_bloom_of(checkpoint), cleared) : status;
    sn_set_close(checkpoint);
    return status;
}
