/* A blind write of a repeat leaves its shard's count one too high. The correction goes with the
 * handle's next round trip, so that the repeat takes only one. */
#ifndef SEEN_STORE_REDIS_BATCH_REFUND_H
#define SEEN_STORE_REDIS_BATCH_REFUND_H

#include "store/redis/shard_exchange.h"

/* Puts off lowering the shard's count by one. False if another such change is waiting. */
bool sn_refund_defer(sn_redis *redis, const sn_layer *layer, uint32_t shard);

typedef struct sn_refund {
    sn_shard_exchange shard;
    sn_layer layer;
} sn_refund;

/* Adds the change that is waiting, if any, to `exchanges`. Finish it once they have run. */
void sn_refund_start(sn_redis *redis, sn_refund *refund, sn_exchanges *exchanges);
void sn_refund_finish(const sn_refund *refund);

/* Both, by itself: before counts are read or written, and on closing. */
void sn_refund_now(sn_redis *redis);

#endif
