/* The kernel with eight lanes to an instruction. It leaves the same bits as the portable one. */
#include "core/kernel.h"

#if defined(__x86_64__)
#include <immintrin.h>

#include "core/bytes.h"

#define AVX2 __attribute__((target("avx2")))
#define INLINE inline __attribute__((always_inline))

enum {
    MAX_VECTORS = SN_MAX_LANES / 8
};

typedef struct lane_constants {
    __m256i width[MAX_VECTORS]; /* all three are zero in lanes past the last */
    __m256i start[MAX_VECTORS];
    __m256i one[MAX_VECTORS];
} lane_constants;

static AVX2 INLINE void prepare(const sn_geometry *geometry, size_t vectors, lane_constants *c) {
    __m256i width = _mm256_set1_epi32((int)sn_lane_width(geometry));
    for (size_t v = 0; v < vectors; v++) {
        __m256i lane = _mm256_add_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
                                        _mm256_set1_epi32((int)v * 8));
        __m256i used = _mm256_cmpgt_epi32(_mm256_set1_epi32((int)geometry->lanes), lane);
        c->width[v] = _mm256_and_si256(used, width);
        c->start[v] = _mm256_mullo_epi32(lane, c->width[v]);
        c->one[v] = _mm256_srli_epi32(used, 31);
    }
}

/* sn_lane_bit for eight lanes. */
static AVX2 INLINE __m256i lane_bits(const lane_constants *c, size_t v, sn_hash hash) {
    __m256i a = _mm256_loadu_si256((const void *)&sn_lane_factors[0][v * 8]);
    __m256i b = _mm256_loadu_si256((const void *)&sn_lane_factors[1][v * 8]);
    __m256i mixed =
        _mm256_add_epi32(_mm256_mullo_epi32(_mm256_set1_epi32((int)hash.bits), a),
                         _mm256_mullo_epi32(_mm256_set1_epi32((int)(hash.bits >> 32)), b));
    return _mm256_add_epi32(c->start[v],
                            _mm256_mulhi_epu16(_mm256_srli_epi32(mixed, 16), c->width[v]));
}

static AVX2 INLINE size_t run_vectors(const sn_bitmap bitmap, const sn_hash *hashes, size_t count,
                                      bool add, uint8_t *absent, size_t vectors) {
    lane_constants c;
    prepare(&bitmap.geometry, vectors, &c);
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        if (i + SN_PREFETCH_DISTANCE < count) {
            sn_prefetch(&bitmap, hashes[i + SN_PREFETCH_DISTANCE]);
        }
        uint8_t *block = sn_block_of(&bitmap, hashes[i]);
        uint32_t words[SN_MAX_LANES];
        uint32_t masks[SN_MAX_LANES];
        __m256i clear = _mm256_setzero_si256();
        for (size_t v = 0; v < vectors; v++) {
            __m256i bit = lane_bits(&c, v, hashes[i]);
            __m256i word = _mm256_srli_epi32(bit, 5);
            /* Redis counts from each byte's top bit, and the words are little-endian. */
            __m256i shift = _mm256_xor_si256(_mm256_and_si256(bit, _mm256_set1_epi32(31)),
                                             _mm256_set1_epi32(7));
            __m256i mask = _mm256_sllv_epi32(c.one[v], shift);
            __m256i stored = _mm256_i32gather_epi32((const void *)block, word, 4);
            clear = _mm256_or_si256(clear, _mm256_andnot_si256(stored, mask));
            _mm256_storeu_si256((void *)&words[v * 8], word);
            _mm256_storeu_si256((void *)&masks[v * 8], mask);
        }
        bool is_absent = !_mm256_testz_si256(clear, clear);
        for (size_t lane = 0; add && is_absent && lane < bitmap.geometry.lanes; lane++) {
            uint8_t *at = block + (size_t)words[lane] * 4;
            uint32_t word;
            memcpy(&word, at, 4);
            word |= masks[lane];
            memcpy(at, &word, 4);
        }
        absent[i] = is_absent;
        total += is_absent;
    }
    return total;
}

static AVX2 size_t run(const sn_bitmap *bitmap, const sn_hash *hashes, size_t count, bool add,
                       uint8_t *absent) {
    for (size_t i = 0; i < sn_min(count, SN_PREFETCH_DISTANCE); i++) {
        sn_prefetch(bitmap, hashes[i]);
    }
    switch (sn_divide_up(bitmap->geometry.lanes, 8)) { /* a constant count unrolls each */
    case 1:
        return run_vectors(*bitmap, hashes, count, add, absent, 1);
    case 2:
        return run_vectors(*bitmap, hashes, count, add, absent, 2);
    case 3:
        return run_vectors(*bitmap, hashes, count, add, absent, 3);
    default:
        return run_vectors(*bitmap, hashes, count, add, absent, 4);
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
