/* Hashing. Each item is hashed once, to 128 bits, and everything below works on that hash alone. */
#ifndef SEEN_CORE_HASH_H
#define SEEN_CORE_HASH_H

#include <stdbool.h>

#include "seen.h"

typedef struct sn_hash {
    uint64_t place; /* chooses the shard and the block */
    uint64_t bits;  /* chooses the bits in the block */
} sn_hash;

/* Hashes the valid items, and returns how many there are. Their hashes are written to `hashes` in
 * order, with no gaps for invalid items. answers[i] becomes SEEN_INVALID for an invalid item, and
 * SEEN_SKIPPED for a valid item. */
size_t sn_hash_items(seen_type type, const seen_item *items, size_t count, sn_hash *hashes,
                     seen_answer *answers);

/* The checksum of stored records, which is XXH3-64. */
uint64_t sn_checksum(const void *data, size_t size);

enum {
    SN_MAX_DUPLICATES_BATCH = 1 << 13
};

/* Finds the duplicates in a batch, which need not be sent to the store. Sets firsts[i] to the index
 * of the first hash that equals hashes[i], and returns how many hashes repeat an earlier hash.
 * `count` is at most SN_MAX_DUPLICATES_BATCH. */
size_t sn_find_duplicates(const sn_hash *hashes, size_t count, uint16_t *firsts);

#endif
