#include "set/native/transfer.h"

#include <stdlib.h>

#include "util/error.h"

seen_status sn_transfer_begin(sn_transfer *t, int rounds) {
    SN_TRY(sn_view_live(t->from, &t->from_view));
    for (size_t i = 0; i < t->from_view.count; i++) {
        t->total += sn_layer_size(&t->from_view.layers[i].geometry) * (uint64_t)rounds;
    }
    t->source = t->source != NULL ? t->source : calloc(2, SN_MAX_SHARD);
    if (t->source == NULL) {
        return sn_out_of_memory();
    }
    t->target = t->source + SN_MAX_SHARD;
    return SEEN_OK;
}

seen_status sn_each_shard(sn_transfer *t, const sn_layer *from, const sn_layer *to,
                          sn_shard_step *step) {
    for (uint32_t shard = 0; shard < from->geometry.shards; shard++) {
        seen_status status = step(t, from, to, shard);
        /* What expires meanwhile is no loss. */
        if (status == SEEN_ERR_LOST &&
            (sn_layer_retired(t->from, from) || (to != NULL && sn_layer_retired(t->to, to)))) {
            return SEEN_OK;
        }
        SN_TRY(status);
        t->done += sn_shard_size(&from->geometry);
        if (t->progress != NULL && t->progress(t->context, t->done, t->total) != 0) {
            return sn_fail(SEEN_ERR_CANCELLED, "cancelled");
        }
    }
    return SEEN_OK;
}

seen_status sn_read_shard(sn_native *filter, const sn_layer *layer, uint32_t shard, uint8_t *blocks,
                          uint64_t *count) {
    return filter->store->ops->read_shard(filter->store, layer, shard, blocks, count);
}
