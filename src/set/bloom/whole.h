/* Work on a whole Bloom filter: clearing, copying and merging. Each function is the entry of the
 * same name in the set's table, where set.h describes it. */
#ifndef SEEN_SET_BLOOM_WHOLE_H
#define SEEN_SET_BLOOM_WHOLE_H

#include "set/bloom/state.h"

seen_status sn_bloom_clear(sn_set *set);
seen_status sn_bloom_copy_size(sn_set *set, uint64_t *bytes);
seen_status sn_bloom_copy(sn_set *set, sn_stored *to, sn_progress progress);
seen_status sn_bloom_merge_into(sn_set *set, sn_set *into, bool force, sn_progress progress);
seen_status sn_bloom_merge_from_bloom(sn_set *set, sn_bloom *from, bool force,
                                      sn_progress progress);

/* Where the shards of layers that are in no store come from. `layer` is an index into their view.
 */
typedef struct sn_shard_source {
    seen_status (*read)(const void *context, size_t layer, uint32_t shard, uint8_t *blocks,
                        uint64_t *count);
    const void *context;
} sn_shard_source;

/* Does what sn_bloom_copy does, for such layers. */
seen_status sn_copy_from_source(const sn_view *layers, sn_shard_source source, sn_stored *to);

/* What the tables of a mirrored filter take of its error rate and of its max size. */
typedef struct sn_table_share {
    double (*error_rate)(const void *context, uint64_t generation);
    const void *context;
    uint64_t bytes;
} sn_table_share;

/* Merges the live layers of `from` into `to`. `tables` is NULL unless `to` is a base. */
seen_status sn_merge_chains(sn_bloom *from, sn_bloom *to, const sn_table_share *tables, bool force,
                            sn_progress progress);

#endif
