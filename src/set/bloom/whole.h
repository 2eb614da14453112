/* Clears and copies a whole Bloom filter, and fills new layers from any source. */
#ifndef SEEN_SET_BLOOM_WHOLE_H
#define SEEN_SET_BLOOM_WHOLE_H

#include "set/bloom/state.h"

/* Each of these is the entry of the same name in the set's table, where set.h describes it. */
seen_status sn_bloom_clear(sn_set *set);
seen_status sn_bloom_copy_size(sn_set *set, uint64_t *bytes);
seen_status sn_bloom_copy(sn_set *set, sn_stored *to, sn_progress progress);

/* How far some long work has come, in bytes. */
typedef struct sn_meter {
    sn_progress progress;
    uint64_t done;
    uint64_t total;
} sn_meter;

/* Reports that `bytes` more are done. The status is SEEN_ERR_CANCELLED if the work is to stop. */
seen_status sn_meter_advance(sn_meter *meter, uint64_t bytes);

/* Where the contents of new shards come from. A layer's shards are read in rising order. */
typedef struct sn_shard_source {
    seen_status (*read)(void *context, sn_shard_read *shard);
    void *context;
    sn_meter *meter; /* NULL, or what to advance as each shard has been written */
} sn_shard_source;

/* Overwrites each shard of a layer of `to`, and reads it back. `*items` is the sum of the counts.
 */
seen_status sn_fill_layer(sn_bloom *to, const sn_layer *layer, sn_shard_source source,
                          uint64_t *items);

/* Fails unless a layer still has the `items` that were written to it. A server that is short of
 * memory may have evicted early shards to take later ones, and a rollback may have emptied some. */
seen_status sn_verify_layer(sn_bloom *to, const sn_layer *layer, uint64_t items);

/* Fails with SEEN_ERR_UNAVAILABLE, for a copy that no longer has what was written to it. */
seen_status sn_copy_went_back(const sn_bloom *to);

/* Gives the new filter `to` these layers, with their shards from `source`, and verifies them. */
seen_status sn_copy_layers(const sn_view *layers, sn_shard_source source, sn_stored *to);

#endif
