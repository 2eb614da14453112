/* What a client and the Redis module say to each other. docs/format.md describes it. */
#ifndef SEEN_CORE_MODULE_WIRE_H
#define SEEN_CORE_MODULE_WIRE_H

#include "core/bytes.h"
#include "core/hash.h"

enum {
    SN_WIRE_VERSION = 1,
    SN_WIRE_HASH_SIZE = 16,
    SN_WIRE_MAX_HASHES = 4096, /* in one call, which so holds the server for a few ms at most */
    SN_WIRE_MAX_SHARDS = 256,

    /* The request: the stamp that the shard must have, the count at which to stop adding, and the
     * hashes. */
    SN_WIRE_QUOTA_AT = 8,
    SN_WIRE_HASHES_AT = 16,

    /* The reply: the shard's stamp, its count, how many leading hashes were added rather than only
     * checked, and a bit for each hash that was absent. */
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
