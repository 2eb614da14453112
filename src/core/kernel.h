/* Tests and sets the bits of hashes, in memory. Every store and the Redis module use it. */
#ifndef SEEN_CORE_KERNEL_H
#define SEEN_CORE_KERNEL_H

#include "core/geometry.h"

/* A layer's blocks in memory, at any alignment. */
typedef struct sn_bitmap {
    sn_geometry geometry;
    uint8_t *blocks; /* the first shard's */
    size_t stride;   /* to the next shard's; 0 where all hashes fall in the one at `blocks` */
} sn_bitmap;

/* In order, sets absent[i] to 1 if a bit of hashes[i] is clear, else to 0, and returns how many
 * were absent. With `add` it sets those bits; a block that has them all is not written. */
typedef size_t sn_kernel_fn(const sn_bitmap *bitmap, const sn_hash *hashes, size_t count, bool add,
                            uint8_t *absent);

sn_kernel_fn sn_kernel_run; /* the fastest that this CPU has */
sn_kernel_fn sn_kernel_portable;
sn_kernel_fn *sn_kernel_avx2(void); /* NULL where the CPU has no AVX2 */

/* A check for hashes of which most are absent. It reads the rest of a block only for those that its
 * first lanes do not rule out. */
void sn_kernel_sift(const sn_bitmap *bitmap, const sn_hash *hashes, size_t count, uint8_t *absent);

extern const uint32_t sn_lane_factors[2][SN_MAX_LANES];

/* The bit that `hash` sets in one lane, counted as Redis does from the start of its block. Each
 * lane mixes all 64 bits with its own factors; double hashing would put a floor under the rate. */
static inline uint32_t sn_lane_bit(sn_hash hash, uint32_t lane, uint32_t width) {
    uint32_t mixed = (uint32_t)hash.bits * sn_lane_factors[0][lane] +
                     (uint32_t)(hash.bits >> 32) * sn_lane_factors[1][lane];
    return lane * width + (((mixed >> 16) * width) >> 16);
}

/* A mask of the lanes whose bit is clear in `block`. */
uint32_t sn_missing_lanes(const sn_geometry *geometry, const uint8_t *block, sn_hash hash);

/* `size` is a multiple of 8. */
uint64_t sn_count_bits(const uint8_t *bytes, size_t size);
void sn_or_bytes(uint8_t *restrict into, const uint8_t *restrict from, size_t size);

static inline uint8_t *sn_block_of(const sn_bitmap *bitmap, sn_hash hash) {
    return bitmap->blocks + sn_shard_of(&bitmap->geometry, hash) * bitmap->stride +
           sn_block_offset(&bitmap->geometry, hash);
}

/* The kernels ask for blocks 16 items ahead, 8 at a time. A prefetch stalls on its page walk, and
 * walks overlap only when they are close together: one at a time was 20% slower on a large file.
 * They first ask the second-level cache, from further ahead, which has room for more misses at a
 * time. That alone will not do, as an AMD EPYC at times ignores it. */
enum {
    SN_PREFETCH_DISTANCE = 16,
    SN_PREFETCH_FURTHER = 32,
    SN_PREFETCH_BURST = 8
};

/* Call it before each item. */
static inline __attribute__((always_inline)) void
sn_prefetch(const sn_bitmap *bitmap, const sn_hash *hashes, size_t item, size_t count) {
    if (item % SN_PREFETCH_BURST != 0) {
        return;
    }
    size_t end = item + SN_PREFETCH_DISTANCE + SN_PREFETCH_BURST;
    for (size_t i = item == 0 ? 0 : item + SN_PREFETCH_DISTANCE; i < end && i < count; i++) {
        const uint8_t *block = sn_block_of(bitmap, hashes[i]);
        const uint8_t *later = i + SN_PREFETCH_FURTHER < count
                                   ? sn_block_of(bitmap, hashes[i + SN_PREFETCH_FURTHER])
                                   : block;
        for (uint32_t line = 0; line < bitmap->geometry.block_size; line += 64) {
            __builtin_prefetch(block + line);
            __builtin_prefetch(later + line, 0, 1);
        }
    }
}

#endif
