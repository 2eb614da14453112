/* The names of a filter's keys, and their slots in a Cluster. docs/format.md lists them all.
 *
 * A key *beside the root* starts with "seen:{NAME}", so it shares the root's slot, and one command
 * can read several such keys. Shards, sectors and the anchor are in other slots on purpose.
 *
 * Most keys also carry the filter's id. Where a function takes an `id`, that may be the id of
 * another filter with the same name, whose keys are being deleted. */
#ifndef SEEN_STORE_REDIS_KEYS_H
#define SEEN_STORE_REDIS_KEYS_H

#include "store/redis/state.h"

/* Gives the spare root's key if `binding` is SN_STAGED, and otherwise the root's. */
void sn_root_key(const sn_redis *redis, sn_binding binding, sn_key *key);
uint16_t sn_root_slot(const sn_redis *redis);
void sn_anchor_key(const sn_redis *redis, sn_key *key);
void sn_clock_key(const sn_redis *redis, sn_key *key);

void sn_marks_key(const sn_redis *redis, uint64_t id, sn_key *key);
void sn_hints_key(const sn_redis *redis, uint64_t id, sn_key *key);
void sn_layer_key(const sn_redis *redis, uint64_t id, uint64_t number, sn_key *key);
void sn_fallback_key(const sn_redis *redis, uint64_t id, sn_key *key);
void sn_log_key(const sn_redis *redis, uint64_t id, sn_key *key);
void sn_manifest_key(const sn_redis *redis, uint64_t id, sn_key *key);
/* Release 1.1 kept a mirrored filter's log in these two; see segments.h. */
void sn_segment_key(const sn_redis *redis, uint64_t id, uint64_t segment, sn_key *key);
void sn_progress_key(const sn_redis *redis, sn_key *key);
/* This key exists if the filter has a queue. The queue's code writes it, and its other keys. */
void sn_queue_key(const sn_redis *redis, uint64_t id, sn_key *key);
void sn_lease_key(const sn_redis *redis, sn_hash hash, sn_key *key);

uint16_t sn_shard_slot(uint64_t id, const sn_layer *layer, uint32_t shard);
void sn_shard_key(const sn_redis *redis, uint64_t id, const sn_layer *layer, uint32_t shard,
                  sn_key *key);
void sn_sector_key(const sn_redis *redis, uint64_t id, uint32_t sector, sn_key *key);

/* Gives a pattern for SCAN, which matches either the keys beside the root or the keys in other
 * slots. If `id` is NULL, it matches the keys of every filter that has had the name. */
void sn_key_pattern(const sn_redis *redis, const uint64_t *id, bool beside_root, sn_key *key);

#endif
