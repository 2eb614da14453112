/* The shape of one layer's bits, and where a hash falls in it. */
#ifndef SEEN_CORE_GEOMETRY_H
#define SEEN_CORE_GEOMETRY_H

#include "core/hash.h"

enum {
    SN_MIN_BLOCK = 64,
    SN_MAX_BLOCK = 2048,
    SN_MAX_LANES = 32,
    SN_MAX_SHARD = 4 << 20,
    SN_MAX_SHARDS = 1 << 24,
    /* Redis keeps 9 bytes before a large string, so this puts each block on a cache line. */
    SN_HEADER_SIZE = 55
};

typedef struct sn_geometry {
    uint32_t shards;
    uint32_t blocks;     /* in each shard */
    uint32_t block_size; /* bytes; a power of two */
    uint32_t lanes;      /* an item sets one bit in each lane of its block */
} sn_geometry;

static inline bool sn_geometry_valid(const sn_geometry *g) {
    return g->shards >= 1 && g->shards <= SN_MAX_SHARDS && g->lanes >= 1 &&
           g->lanes <= SN_MAX_LANES && g->block_size >= SN_MIN_BLOCK &&
           g->block_size <= SN_MAX_BLOCK && (g->block_size & (g->block_size - 1)) == 0 &&
           g->blocks >= 1 && g->blocks <= SN_MAX_SHARD / g->block_size;
}

static inline bool sn_geometry_equal(const sn_geometry *a, const sn_geometry *b) {
    return a->shards == b->shards && a->blocks == b->blocks && a->block_size == b->block_size &&
           a->lanes == b->lanes;
}

static inline uint32_t sn_lane_width(const sn_geometry *g) {
    return g->block_size * 8 / g->lanes;
}

/* The bytes of one shard's blocks. */
static inline size_t sn_blocks_size(const sn_geometry *g) {
    return (size_t)g->blocks * g->block_size;
}

static inline size_t sn_shard_size(const sn_geometry *g) {
    return SN_HEADER_SIZE + sn_blocks_size(g);
}

static inline uint64_t sn_layer_size(const sn_geometry *g) {
    return (uint64_t)g->shards * sn_shard_size(g);
}

/* floor(fraction / 2^64 * range) */
static inline uint32_t sn_scale(uint64_t fraction, uint32_t range) {
#ifdef __SIZEOF_INT128__
    return (uint32_t)(((unsigned __int128)fraction * range) >> 64);
#else
    return (uint32_t)(((fraction >> 32) * range + (((fraction & UINT32_MAX) * range) >> 32)) >> 32);
#endif
}

static inline uint32_t sn_shard_of(const sn_geometry *g, sn_hash hash) {
    return sn_scale(hash.place, g->shards);
}

/* What is left of `place` once it has chosen the shard. */
static inline uint64_t sn_place_in_shard(const sn_geometry *g, sn_hash hash) {
    return hash.place * g->shards;
}

/* From the shard's first block, in bytes. */
static inline size_t sn_block_offset(const sn_geometry *g, sn_hash hash) {
    return (size_t)sn_scale(sn_place_in_shard(g, hash), g->blocks) * g->block_size;
}

#endif
