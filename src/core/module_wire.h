/* The layout of the requests that a client sends to the Redis module, and of the module's replies.
 *
 * SEEN.ADD and SEEN.CHECK take pairs of a shard's key and a request. They answer with one string,
 * which is the replies to the pairs in order. Integers are big-endian. docs/format.md has the
 * details. */
#ifndef SEEN_CORE_MODULE_WIRE_H
#define SEEN_CORE_MODULE_WIRE_H

#include "core/bytes.h"
#include "core/hash.h"

enum {
    SN_WIRE_VERSION = 1,
    SN_WIRE_HASH_SIZE = 16,

    /* These limit one command, so that it holds the server for a few milliseconds at most. */
    SN_WIRE_MAX_HASHES = 4096,
    SN_WIRE_MAX_SHARDS = 256,

    /* Offsets in a request. It starts with the stamp that the shard must have (see format.h). Then
     * come the quota, which is the shard's count at which to stop adding, and the hashes. */
    SN_WIRE_QUOTA_AT = 8,
    SN_WIRE_HASHES_AT = 16,

    /* Offsets in a reply. It has the shard's stamp and its count, then how many hashes from the
     * start were added rather than only checked, and then a bit for each hash, which is 1 if it was
     * absent. */
    SN_WIRE_STAMP_AT = 0,
    SN_WIRE_COUNT_AT = 8,
    SN_WIRE_ADDED_AT = 16,
    SN_WIRE_BITMAP_AT = 20
};

static inline void sn_wire_put_hash(uint8_t *bytes, sn_hash hash) {
    sn_put(bytes, 8, hash.place);
    sn_put(bytes + 8, 8, hash.bits);
}

static inline sn_hash sn_wire_get_hash(const uint8_t *bytes) {
    return (sn_hash){sn_get(bytes, 8), sn_get(bytes + 8, 8)};
}

static inline size_t sn_wire_reply_size(size_t hashes) {
    return SN_WIRE_BITMAP_AT + (hashes + 7) / 8;
}

#endif
