/* Work on every shard of a layer: making, sealing, surveying and deleting them. */
#ifndef SEEN_STORE_REDIS_LAYERS_H
#define SEEN_STORE_REDIS_LAYERS_H

#include "store/redis/state.h"

seen_status sn_redis_make_layer(sn_store *store, sn_layer *layer);
seen_status sn_redis_seal_layer(sn_store *store, const sn_layer *layer);
seen_status sn_redis_remove_layer(sn_store *store, const sn_layer *layer);
seen_status sn_redis_delete_layer(sn_redis *redis, uint64_t id, const sn_layer *layer);
seen_status sn_redis_survey(sn_store *store, const sn_layer *layer, bool count_bits,
                            sn_shard_state *states);
seen_status sn_redis_repair_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                  bool sealed);

#endif
