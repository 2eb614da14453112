/* An item hashes once, to 128 bits. */
#ifndef SEEN_CORE_HASH_H
#define SEEN_CORE_HASH_H

#include <stdbool.h>

#include "seen.h"

typedef struct sn_hash {
    uint64_t place; /* chooses the shard and the block */
    uint64_t bits;  /* chooses the bits in the block */
} sn_hash;

/* Hashes the valid items into `hashes`, with no gaps, and returns how many there are.
 * `answers` gets SEEN_INVALID or SEEN_SKIPPED. */
size_t sn_hash_items(seen_type type, const seen_item *items, size_t count, sn_hash *hashes,
                     seen_answer *answers);

uint64_t sn_checksum(const void *data, size_t size);

#endif
