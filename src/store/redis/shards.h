/* The contents of one whole shard: reading, overwriting and merging. */
#ifndef SEEN_STORE_REDIS_SHARDS_H
#define SEEN_STORE_REDIS_SHARDS_H

#include "store/store.h"

seen_status sn_redis_read_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                uint8_t *blocks, uint64_t *count);
seen_status sn_redis_write_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 const uint8_t *blocks, uint64_t count);
seen_status sn_redis_merge_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 const uint8_t *blocks, uint64_t added);
seen_status sn_redis_fold_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                const uint8_t *blocks, uint64_t count);

#endif
