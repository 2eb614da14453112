/* Whole shards in a file: surveying, copying, merging and repairing. */
#ifndef SEEN_STORE_FILE_SHARDS_H
#define SEEN_STORE_FILE_SHARDS_H

#include "store/file/state.h"

/* NULL, or what is wrong with the shard. */
const char *sn_file_shard_problem(const sn_file_store *file, const sn_layer *layer,
                                  const sn_bitmap *bitmap, uint32_t shard);
seen_status sn_file_examine(sn_store *store, bool repair, const sn_reporter *reporter);
seen_status sn_file_survey(sn_store *store, const sn_layer *layer, bool count_bits,
                           sn_shard_state *states);
seen_status sn_file_read_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                               uint8_t *blocks, uint64_t *count);
seen_status sn_file_write_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                const uint8_t *blocks, uint64_t count);
seen_status sn_file_merge_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                const uint8_t *blocks, uint64_t added);
seen_status sn_file_repair_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 bool sealed);

#endif
