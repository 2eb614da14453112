/* The kernel on whole blocks, 32 bytes at a time. It leaves the same bits as the portable one.
 *
 * A 32-bit word of a block overlaps at most two lanes. So each word works out the bits of its own
 * two lanes, and a shift drops those that fall outside it. That takes no gather and no scatter. */
#include "core/kernel.h"

#if defined(__x86_64__)
#include <immintrin.h>

#include "core/bytes.h"

#define AVX2 __attribute__((target("avx2")))
#define INLINE inline __attribute__((always_inline))

enum {
    MAX_VECTORS = SN_MAX_BLOCK / 32,
    WORD_BITS = 32,
    MIN_BATCH = 4 /* fewer items do not repay the set-up */
};

/* For each of eight words, one of its lanes. */
typedef struct word_lanes {
    _Alignas(32) uint32_t low_factor[8];
    uint32_t high_factor[8];
    int32_t start[8]; /* the lane's first bit, from the word's */
} word_lanes;

static void prepare(const sn_geometry *geometry, word_lanes table[][2]) {
    uint32_t width = sn_lane_width(geometry);
    uint32_t first_lane = 0;
    for (uint32_t word = 0; word < geometry->block_size / 4; word++) {
        first_lane += word * WORD_BITS >= (first_lane + 1) * width;
        for (uint32_t side = 0; side < 2; side++) {
            uint32_t lane = (uint32_t)sn_min(first_lane + side, geometry->lanes - 1);
            word_lanes *entry = &table[word / 8][side];
            entry->low_factor[word % 8] = sn_lane_factors[0][lane];
            entry->high_factor[word % 8] = sn_lane_factors[1][lane];
            entry->start[word % 8] = (int32_t)(lane * width) - (int32_t)(word * WORD_BITS);
        }
    }
}

static AVX2 INLINE __m256i load(const void *bytes) {
    return _mm256_loadu_si256(bytes);
}

/* sn_lane_bit, as a mask in each word. */
static AVX2 INLINE __m256i lane_masks(const word_lanes *lanes, __m256i low, __m256i high,
                                      __m256i width) {
    __m256i mixed = _mm256_add_epi32(_mm256_mullo_epi32(low, load(lanes->low_factor)),
                                     _mm256_mullo_epi32(high, load(lanes->high_factor)));
    __m256i bit = _mm256_add_epi32(_mm256_mulhi_epu16(_mm256_srli_epi32(mixed, 16), width),
                                   load(lanes->start));
    /* Redis counts from each byte's top bit, and the words are little-endian. */
    return _mm256_sllv_epi32(_mm256_set1_epi32(1), _mm256_xor_si256(bit, _mm256_set1_epi32(7)));
}

static AVX2 INLINE size_t run_vectors(const sn_bitmap *shared, const sn_hash *hashes, size_t count,
                                      bool add, uint8_t *absent, uint32_t vectors) {
    sn_bitmap bitmap = *shared; /* so that writes to blocks cannot alias it */
    bitmap.geometry.block_size = vectors * 32;

    word_lanes table[MAX_VECTORS][2];
    prepare(&bitmap.geometry, table);
    __m256i width = _mm256_set1_epi32((int)sn_lane_width(&bitmap.geometry));
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        sn_prefetch(&bitmap, hashes, i, count);
        uint8_t *block = sn_block_of(&bitmap, hashes[i]);
        __m256i low = _mm256_set1_epi32((int)hashes[i].bits);
        __m256i high = _mm256_set1_epi32((int)(hashes[i].bits >> 32));
        __m256i masks[MAX_VECTORS];
        __m256i clear = _mm256_setzero_si256();
        for (size_t v = 0; v < vectors; v++) {
            masks[v] = _mm256_or_si256(lane_masks(&table[v][0], low, high, width),
                                       lane_masks(&table[v][1], low, high, width));
            clear = _mm256_or_si256(clear, _mm256_andnot_si256(load(block + v * 32), masks[v]));
        }
        bool is_absent = !_mm256_testz_si256(clear, clear);
        for (size_t v = 0; add && is_absent && v < vectors; v++) {
            _mm256_storeu_si256((void *)(block + v * 32),
                                _mm256_or_si256(load(block + v * 32), masks[v]));
        }
        absent[i] = is_absent;
        total += is_absent;
    }
    return total;
}

static AVX2 size_t run(const sn_bitmap *bitmap, const sn_hash *hashes, size_t count, bool add,
                       uint8_t *absent) {
    if (count < MIN_BATCH || sn_lane_width(&bitmap->geometry) < WORD_BITS) {
        return sn_kernel_portable(bitmap, hashes, count, add, absent);
    }
    switch (bitmap->geometry.block_size) { /* a constant size unrolls the loops */
    case 64:
        return run_vectors(bitmap, hashes, count, add, absent, 2);
    case 128:
        return run_vectors(bitmap, hashes, count, add, absent, 4);
    case 256:
        return run_vectors(bitmap, hashes, count, add, absent, 8);
    default:
        return run_vectors(bitmap, hashes, count, add, absent, bitmap->geometry.block_size / 32);
    }
}

sn_kernel_fn *sn_kernel_avx2(void) {
    return __builtin_cpu_supports("avx2") ? run : NULL;
}

#else

sn_kernel_fn *sn_kernel_avx2(void) {
    return NULL;
}

#endif
