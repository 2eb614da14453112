/* An item's later copies in a batch, which need not travel. */
#ifndef SEEN_CORE_COPIES_H
#define SEEN_CORE_COPIES_H

#include "core/hash.h"

enum {
    SN_MAX_COPIES_BATCH = 1 << 13
};

/* Sets firsts[i] to the index of the first hash that equals hashes[i], and returns how many are
 * later copies. `count` is at most SN_MAX_COPIES_BATCH. */
size_t sn_find_copies(const sn_hash *hashes, size_t count, uint16_t *firsts);

#endif
