/* A server closes a connection whose requests or replies outgrow its limits for a client, and does
 * so after the command has run. CONFIG is often forbidden, so the limits are found by a read that
 * costs nothing if it is cut. */
#ifndef SEEN_STORE_REDIS_LIMITS_H
#define SEEN_STORE_REDIS_LIMITS_H

#include "store/redis/state.h"

/* Whether whole shards can travel to and from this one's server. */
bool sn_carries_shards(sn_redis *redis, const sn_layer *layer, uint32_t shard);

#endif
