/* The kernel on whole blocks, 32 bytes at a time. It leaves the same bits as the portable one.
 *
 * One vector works out the bits of the eight lanes that cover a span of the block. A 32-bit word
 * overlaps at most two of those, so each word picks its own two, and a shift drops a bit that falls
 * outside it. That takes no gather and no scatter. */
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

/* Eight lanes in a row. */
typedef struct span_lanes {
    _Alignas(32) uint32_t low_factor[8];
    uint32_t high_factor[8];
    int32_t start[8]; /* the lane's first bit, from the span's */
} span_lanes;

typedef struct plan {
    span_lanes spans[MAX_VECTORS];
    _Alignas(32) uint32_t picks[MAX_VECTORS][2][8]; /* each word's two lanes, among its span's */
} plan;

/* `span` is in vectors. */
static void prepare(const sn_geometry *geometry, uint32_t span, plan *table) {
    uint32_t width = sn_lane_width(geometry);
    uint32_t lane = 0;
    uint32_t first_lane = 0;
    for (uint32_t word = 0; word < geometry->block_size / 4; word++) {
        lane += word * WORD_BITS >= (lane + 1) * width;
        for (uint32_t i = 0; word % (8 * span) == 0 && i < 8; i++) {
            uint32_t each = (uint32_t)sn_min(lane + i, geometry->lanes - 1);
            span_lanes *lanes = &table->spans[word / (8 * span)];
            lanes->low_factor[i] = sn_lane_factors[0][each];
            lanes->high_factor[i] = sn_lane_factors[1][each];
            lanes->start[i] = (int32_t)(each * width) - (int32_t)(word * WORD_BITS);
            first_lane = lane;
        }
        table->picks[word / 8][0][word % 8] = lane - first_lane;
        table->picks[word / 8][1][word % 8] = (uint32_t)sn_min(lane - first_lane + 1, 7);
    }
}

/* Whether each span of so many vectors meets at most eight lanes. */
static bool fits(const sn_geometry *geometry, uint32_t span) {
    uint32_t width = sn_lane_width(geometry);
    uint32_t bits = span * 256;
    for (uint32_t start = 0; start < geometry->block_size * 8; start += bits) {
        if (sn_min((start + bits - 1) / width, geometry->lanes - 1) >= start / width + 8) {
            return false;
        }
    }
    return span * 32 <= geometry->block_size;
}

static AVX2 INLINE __m256i load(const void *bytes) {
    return _mm256_loadu_si256(bytes);
}

/* sn_lane_bit, from the span's start. Redis counts from each byte's top bit, and the words are
 * little-endian. */
static AVX2 INLINE __m256i lane_bits(const span_lanes *lanes, __m256i low, __m256i high,
                                     __m256i width) {
    __m256i mixed = _mm256_add_epi32(_mm256_mullo_epi32(low, load(lanes->low_factor)),
                                     _mm256_mullo_epi32(high, load(lanes->high_factor)));
    __m256i bit = _mm256_add_epi32(_mm256_mulhi_epu16(_mm256_srli_epi32(mixed, 16), width),
                                   load(lanes->start));
    return _mm256_xor_si256(bit, _mm256_set1_epi32(7));
}

/* `starts` are the words' first bits, from the span's. */
static AVX2 INLINE __m256i word_masks(__m256i bits, const uint32_t picks[8], __m256i starts) {
    __m256i shift = _mm256_sub_epi32(_mm256_permutevar8x32_epi32(bits, load(picks)), starts);
    return _mm256_sllv_epi32(_mm256_set1_epi32(1), shift);
}

static AVX2 INLINE size_t run_vectors(const sn_bitmap *shared, const sn_hash *hashes, size_t count,
                                      bool add, uint8_t *absent, uint32_t vectors, uint32_t span) {
    sn_bitmap bitmap = *shared; /* so that writes to blocks cannot alias it */
    bitmap.geometry.block_size = vectors * 32;

    plan table;
    prepare(&bitmap.geometry, span, &table);
    __m256i width = _mm256_set1_epi32((int)sn_lane_width(&bitmap.geometry));
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        sn_prefetch(&bitmap, hashes, i, count);
        uint8_t *block = sn_block_of(&bitmap, hashes[i]);
        __m256i low = _mm256_set1_epi32((int)hashes[i].bits);
        __m256i high = _mm256_set1_epi32((int)(hashes[i].bits >> 32));
        __m256i masks[MAX_VECTORS];
        __m256i clear = _mm256_setzero_si256();
        __m256i bits = clear;
#pragma GCC unroll 8
        for (size_t v = 0; v < vectors; v++) {
            if (v % span == 0) {
                bits = lane_bits(&table.spans[v / span], low, high, width);
            }
            __m256i starts = _mm256_add_epi32(_mm256_setr_epi32(0, 32, 64, 96, 128, 160, 192, 224),
                                              _mm256_set1_epi32((int)(v % span * 256)));
            masks[v] = _mm256_or_si256(word_masks(bits, table.picks[v][0], starts),
                                       word_masks(bits, table.picks[v][1], starts));
            clear = _mm256_or_si256(clear, _mm256_andnot_si256(load(block + v * 32), masks[v]));
        }
        bool is_absent = !_mm256_testz_si256(clear, clear);
        size_t written = add && is_absent ? vectors : 0;
#pragma GCC unroll 8
        for (size_t v = 0; v < written; v++) {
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
    const sn_geometry *geometry = &bitmap->geometry;
    if (count < MIN_BATCH || sn_lane_width(geometry) < WORD_BITS || !fits(geometry, 1)) {
        return sn_kernel_portable(bitmap, hashes, count, add, absent);
    }
    /* Constant sizes unroll the loops. */
    uint32_t vectors = geometry->block_size / 32;
    if (vectors >= 8 && fits(geometry, 4)) {
        return vectors == 8 ? run_vectors(bitmap, hashes, count, add, absent, 8, 4)
                            : run_vectors(bitmap, hashes, count, add, absent, vectors, 4);
    }
    if (vectors <= 4 && fits(geometry, 2)) {
        return vectors == 2 ? run_vectors(bitmap, hashes, count, add, absent, 2, 2)
                            : run_vectors(bitmap, hashes, count, add, absent, 4, 2);
    }
    return run_vectors(bitmap, hashes, count, add, absent, vectors, 1);
}

sn_kernel_fn *sn_kernel_avx2(void) {
    return __builtin_cpu_supports("avx2") ? run : NULL;
}

#else

sn_kernel_fn *sn_kernel_avx2(void) {
    return NULL;
}

#endif
