/* The geometry of a layer: how its bits are laid out, and where a hash falls among them.
 *
 *   layer   one Bloom filter, which is cut into shards of equal size
 *   shard   a header and then blocks; in Redis it is one string
 *   block   a few cache lines, which hold all the bits of any item that falls there
 *   lane    one of the equal parts of a block; an item sets one bit in each lane
 *
 * A hash's `place` is read as a fraction between 0 and 1. Multiplied by the number of shards, its
 * whole part chooses the shard, and the fraction that is left chooses the block in the same way. */
#ifndef SEEN_CORE_GEOMETRY_H
#define SEEN_CORE_GEOMETRY_H

#include "core/hash.h"

enum {
    SN_MIN_BLOCK = 64, /* bytes, as are SN_MAX_BLOCK and SN_MAX_SHARD */
    SN_MAX_BLOCK = 2048,
    SN_MAX_LANES = 32,
    SN_MAX_SHARD = 4 << 20,
    SN_MAX_SHARDS = 1 << 24,
    /* The size of a shard's header. Redis keeps 9 bytes of its own before a large string, so with
     * 55 more, every block starts on a cache line. */
    SN_HEADER_SIZE = 55
};

typedef struct sn_geometry {
    uint32_t shards;
    uint32_t blocks;     /* in each shard */
    uint32_t block_size; /* bytes; a power of two */
    uint32_t lanes;      /* an item sets one bit in each lane of its block */
} sn_geometry;

static inline bool sn_geometry_valid(const sn_geometry *geometry) {
    return geometry->shards >= 1 && geometry->shards <= SN_MAX_SHARDS && geometry->lanes >= 1 &&
           geometry->lanes <= SN_MAX_LANES && geometry->block_size >= SN_MIN_BLOCK &&
           geometry->block_size <= SN_MAX_BLOCK &&
           (geometry->block_size & (geometry->block_size - 1)) == 0 && geometry->blocks >= 1 &&
           geometry->blocks <= SN_MAX_SHARD / geometry->block_size;
}

static inline bool sn_geometry_equal(const sn_geometry *a, const sn_geometry *b) {
    return a->shards == b->shards && a->blocks == b->blocks && a->block_size == b->block_size &&
           a->lanes == b->lanes;
}

/* Returns the number of bits in a lane. A few bits at the end of a block may belong to no lane. */
static inline uint32_t sn_lane_width(const sn_geometry *geometry) {
    return geometry->block_size * 8 / geometry->lanes;
}

/* Returns the size in bytes of a shard without its header. */
static inline size_t sn_blocks_size(const sn_geometry *geometry) {
    return (size_t)geometry->blocks * geometry->block_size;
}

static inline size_t sn_shard_size(const sn_geometry *geometry) {
    return SN_HEADER_SIZE + sn_blocks_size(geometry);
}

static inline uint64_t sn_layer_size(const sn_geometry *geometry) {
    return (uint64_t)geometry->shards * sn_shard_size(geometry);
}

/* Maps `fraction` evenly onto 0 to range - 1. The result is floor(fraction / 2^64 * range). */
static inline uint32_t sn_scale(uint64_t fraction, uint32_t range) {
#ifdef __SIZEOF_INT128__
    return (uint32_t)(((unsigned __int128)fraction * range) >> 64);
#else
    return (uint32_t)(((fraction >> 32) * range + (((fraction & UINT32_MAX) * range) >> 32)) >> 32);
#endif
}

static inline uint32_t sn_shard_of(const sn_geometry *geometry, sn_hash hash) {
    return sn_scale(hash.place, geometry->shards);
}

/* Returns the fraction that is left of `place` once it has chosen the shard. The product overflows
 * on purpose, which drops its whole part. */
static inline uint64_t sn_place_in_shard(const sn_geometry *geometry, sn_hash hash) {
    return hash.place * geometry->shards;
}

/* Returns the offset in bytes of the hash's block, from the first block of its shard. */
static inline size_t sn_block_offset(const sn_geometry *geometry, sn_hash hash) {
    return (size_t)sn_scale(sn_place_in_shard(geometry, hash), geometry->blocks) *
           geometry->block_size;
}

#endif
