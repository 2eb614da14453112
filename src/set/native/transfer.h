/* What clear, copy and merge share: a walk over a whole filter, a shard at a time. */
#ifndef SEEN_SET_NATIVE_TRANSFER_H
#define SEEN_SET_NATIVE_TRANSFER_H

#include "set/native/chain.h"

typedef struct sn_transfer {
    sn_native *from;
    sn_native *to;
    seen_progress_fn progress;
    void *context;
    uint64_t done;
    uint64_t total;
    uint8_t *source; /* one shard's blocks each; the caller frees `source` */
    uint8_t *target;
    uint64_t held;   /* items in the layer being merged into */
    uint64_t gained; /* and those that the merge would add */
    sn_view from_view;
    sn_view to_view;
} sn_transfer;

/* `to` is NULL where the target has no such layer yet. */
typedef seen_status sn_shard_step(sn_transfer *t, const sn_layer *from, const sn_layer *to,
                                  uint32_t shard);

/* Finds the live layers of `from`, which the work will go over `rounds` times. */
seen_status sn_transfer_begin(sn_transfer *t, int rounds);
seen_status sn_each_shard(sn_transfer *t, const sn_layer *from, const sn_layer *to,
                          sn_shard_step *step);
seen_status sn_read_shard(sn_native *filter, const sn_layer *layer, uint32_t shard, uint8_t *blocks,
                          uint64_t *count);

#endif
