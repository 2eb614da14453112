/* The names of a filter's keys, and their slots. docs/format.md lists them. */
#ifndef SEEN_STORE_REDIS_KEYS_H
#define SEEN_STORE_REDIS_KEYS_H

#include "store/redis/state.h"

typedef struct sn_key {
    uint16_t slot;
    size_t size;
    char text[3 * SN_MAX_NAME + 100];
} sn_key;

/* "seen:{NAME}" and a suffix: the keys that share the root's slot. */
void sn_key_beside_root(const sn_redis *redis, sn_key *key, const char *suffix);
/* Matches the shards, or the keys beside the root, of one filter or of all that had the name. */
void sn_key_pattern(const sn_redis *redis, const uint64_t *id, bool beside_root, sn_key *key);
void sn_root_key(const sn_redis *redis, sn_binding binding, sn_key *key);
void sn_anchor_key(const sn_redis *redis, sn_key *key);
void sn_marks_key(const sn_redis *redis, uint64_t id, sn_key *key);
void sn_layer_key(const sn_redis *redis, uint64_t id, uint64_t number, sn_key *key);
/* Four 8-byte numbers: the latest lease's expiry, the count of open leases, SN_CLEARED, and the
 * items that writers have reserved room for. */
void sn_hints_key(const sn_redis *redis, uint64_t id, sn_key *key);
void sn_fallback_key(const sn_redis *redis, uint64_t id, sn_key *key);
void sn_segment_key(const sn_redis *redis, uint64_t id, uint64_t segment, sn_key *key);
/* It stands for the keys of the filter's queue, which are not the store's. */
void sn_queue_key(const sn_redis *redis, uint64_t id, sn_key *key);
void sn_folds_key(const sn_redis *redis, sn_key *key);
void sn_lease_key(const sn_redis *redis, sn_hash hash, sn_key *key);
uint16_t sn_shard_slot(uint64_t id, const sn_layer *layer, uint32_t shard);
void sn_shard_key(const sn_redis *redis, uint64_t id, const sn_layer *layer, uint32_t shard,
                  sn_key *key);

#endif
