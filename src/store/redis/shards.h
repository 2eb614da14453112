/* Work on the contents of one whole shard: for copies, merges, checkpoints and the bulk path. */
#ifndef SEEN_STORE_REDIS_SHARDS_H
#define SEEN_STORE_REDIS_SHARDS_H

#include "store/redis/shard_exchange.h"

/* Whether the limits that the shard's server sets on a client have room for whole shards. Finding
 * out may take round trips, and the answer is kept for the server. */
bool sn_whole_shards_fit(sn_redis *redis, const sn_layer *layer, uint32_t shard);

/* These write a transaction that ORs a *delta* into the shard: a string as long as the shard, with
 * the bits to set. sn_write_or_start returns the delta's blocks, zeroed, for the caller to fill, or
 * NULL if memory is short. The caller then writes exactly one command, which will run just before
 * the OR, and calls sn_write_or_end. */
uint8_t *sn_write_or_start(const sn_shard_exchange *shard, sn_writer *writer);
void sn_write_or_end(const sn_shard_exchange *shard, sn_writer *writer);
/* Decodes the replies to that transaction. Either it sets the exchange's `refused`, or it points
 * `callers_reply` at the reply to the caller's command. */
seen_status sn_shard_decode_or(sn_shard_exchange *shard, const sn_reply *replies,
                               const sn_reply **callers_reply);

/* ORs the blocks in, and in the same transaction raises the shard's count to at least `count`. */
seen_status sn_redis_checkpoint_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                      const uint8_t *blocks, uint64_t count);

/* These are operations of the store; see store/store.h. */
seen_status sn_redis_read_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                uint8_t *blocks, uint64_t *count);
seen_status sn_redis_read_shards(sn_store *store, sn_shard_read *reads, size_t count);
seen_status sn_redis_write_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 const uint8_t *blocks, uint64_t count);
seen_status sn_redis_merge_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 const uint8_t *blocks, uint64_t added);

#endif
