/* Work on a whole layer in Redis: its record, and all of its shards. */
#ifndef SEEN_STORE_REDIS_LAYERS_H
#define SEEN_STORE_REDIS_LAYERS_H

#include "store/redis/state.h"

/* These are operations of the store; see store/store.h. */
seen_status sn_redis_read_layers(sn_store *store, uint64_t first, size_t count, sn_layer *layers);
seen_status sn_redis_make_layer(sn_store *store, sn_layer *layer);
seen_status sn_redis_seal_layer(sn_store *store, const sn_layer *layer);
seen_status sn_redis_remove_layer(sn_store *store, const sn_layer *layer);
seen_status sn_redis_survey(sn_store *store, const sn_layer *layer, bool count_bits,
                            sn_shard_state *states);
seen_status sn_redis_repair_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                  bool sealed);

/* These do the same as `read_layers` and `remove_layer` for the filter with this id, which need not
 * be the filter that the store is bound to. */
seen_status sn_read_layers_of(sn_redis *redis, uint64_t id, uint64_t first, size_t count,
                              sn_layer *layers);
seen_status sn_remove_layer_of(sn_redis *redis, uint64_t id, const sn_layer *layer);

#endif
