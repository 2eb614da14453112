/* The kernel is the inner loop of the Bloom filter: it tests and sets the bits of a batch of hashes
 * in memory. Every store uses it, and so does the Redis module. geometry.h defines the words. */
#ifndef SEEN_CORE_KERNEL_H
#define SEEN_CORE_KERNEL_H

#include "core/geometry.h"

/* Says where a layer's blocks are in memory. They may have any alignment. */
typedef struct sn_bitmap {
    sn_geometry geometry;
    uint8_t *blocks; /* the first block of the first shard */
    /* The bytes from one shard's blocks to the next shard's. It is 0 if only one shard is in
     * memory, and all the hashes are known to fall in that shard. */
    size_t stride;
} sn_bitmap;

/* A kernel sets absent[i] to 1 if any bit of hashes[i] is clear, and otherwise to 0. It returns how
 * many hashes were absent. With `add` it also sets their bits, in order, so a hash that comes twice
 * is absent only the first time. It does not write to a block that has all the bits already. */
typedef size_t sn_kernel_fn(const sn_bitmap *bitmap, const sn_hash *hashes, size_t count, bool add,
                            uint8_t *absent);

sn_kernel_fn sn_kernel_run;         /* runs the fastest kernel that this CPU supports */
sn_kernel_fn sn_kernel_portable;    /* runs on any CPU */
sn_kernel_fn *sn_kernel_avx2(void); /* returns the AVX2 kernel, or NULL if the CPU lacks AVX2 */

/* Gives the same answers as sn_kernel_run without `add`, and is faster when most hashes are absent.
 * It tests a few lanes first, and reads the rest of a block only if those bits are all set. */
void sn_kernel_sift(const sn_bitmap *bitmap, const sn_hash *hashes, size_t count, uint8_t *absent);

/* The multipliers of each lane, for the low and the high half of a hash's `bits`. */
extern const uint32_t sn_lane_factors[2][SN_MAX_LANES];

/* Returns the bit that `hash` sets in `lane`, where a lane has `width` bits. Bits are counted from
 * the start of the block, and from the top of each byte, as Redis counts them.
 *
 * Each lane mixes all 64 bits of the hash with different factors. The usual double hashing allows
 * too few patterns of bits in a block, so that very low error rates could not be reached. */
static inline uint32_t sn_lane_bit(sn_hash hash, uint32_t lane, uint32_t width) {
    uint32_t mixed = (uint32_t)hash.bits * sn_lane_factors[0][lane] +
                     (uint32_t)(hash.bits >> 32) * sn_lane_factors[1][lane];
    return lane * width + (((mixed >> 16) * width) >> 16);
}

/* Returns a mask with a 1 for each lane in which the bit of `hash` is clear. 0 means present. */
uint32_t sn_missing_lanes(const sn_geometry *geometry, const uint8_t *block, sn_hash hash);

/* Counts the bits that are set in `size` bytes. `size` must be a multiple of 8. */
uint64_t sn_count_bits(const uint8_t *bytes, size_t size);

void sn_or_bytes(uint8_t *restrict into, const uint8_t *restrict from, size_t size);

static inline uint8_t *sn_block_of(const sn_bitmap *bitmap, sn_hash hash) {
    return bitmap->blocks + sn_shard_of(&bitmap->geometry, hash) * bitmap->stride +
           sn_block_offset(&bitmap->geometry, hash);
}

/* These are numbers of items. "Prefetching" in kernel.c explains them. */
enum {
    SN_PREFETCH_DISTANCE = 16,
    SN_PREFETCH_FURTHER = 32,
    SN_PREFETCH_BURST = 8
};

#endif
