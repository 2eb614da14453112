/* The three ways to test and set bits: a portable kernel, an AVX2 kernel that leaves exactly the
 * same bits, and sifting, which is for checks that mostly miss. */
#include "core/kernel.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "core/bytes.h"

#define INLINE inline __attribute__((always_inline))

/* Each factor is the low 32 bits of XXH3-64 of the two bytes {'a', lane} or {'b', lane}, made odd.
 * They are part of the stored format. */
const uint32_t sn_lane_factors[2][SN_MAX_LANES] = {
    {0x08237ddb, 0x4ff7a757, 0x53ca0aa5, 0x0854a8b3, 0x4c56ecb3, 0xcf435971, 0x6debe7d7,
     0x52319531, 0xde63be1d, 0x5cebea3d, 0x63849a19, 0xa42cb0b9, 0x7fa35665, 0xd359c939,
     0x58359717, 0xa09bb6ab, 0x7b057697, 0xc7d470e9, 0x96307d63, 0x65ebf1c1, 0x1f2d500b,
     0xb7271fa7, 0x9fdbdb2f, 0x2ee57747, 0xc588eb5d, 0xdb14e12b, 0x0f585265, 0xa26c9d3b,
     0xd0a5fe4f, 0xbfa437db, 0x3966c899, 0x5aa07b2f},
    {0x2163aebf, 0xec34117d, 0xad075ba5, 0x1af157bd, 0xc1741555, 0x5495ab23, 0x6f87e4b3,
     0x0908099f, 0xd508478b, 0x7fdc6705, 0x5838a84b, 0x9777cb2f, 0x166556f7, 0x15437acf,
     0xe94612bd, 0x9ce73591, 0x5adbabc3, 0x8746ff3b, 0x05efbdf3, 0x992d7933, 0xc9634d85,
     0x605c3fbf, 0x9f08d58d, 0x51fb387d, 0x03089333, 0xb10b763f, 0x96d46d3b, 0x82c0d5cd,
     0xd61f0765, 0xe5f82f11, 0xfd29b823, 0xf181a991}};

/* ---- Prefetching ----
 *
 * A large filter waits on memory, so the kernels request blocks SN_PREFETCH_DISTANCE items ahead.
 * They request SN_PREFETCH_BURST blocks at a time. A prefetch stalls on its page walk, and walks
 * overlap only when they are close together: one at a time was 20% slower on a large file.
 *
 * Each block is also requested earlier, by SN_PREFETCH_FURTHER more items, into the second-level
 * cache, which can track more misses at once. That request alone is not enough, because an AMD EPYC
 * at times ignores it. */

/* A kernel calls this before each item. At the first item it also requests all the blocks up to
 * SN_PREFETCH_DISTANCE. */
static INLINE void prefetch_ahead(const sn_bitmap *bitmap, const sn_hash *hashes, size_t item,
                                  size_t count) {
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

/* ---- The portable kernel ---- */

static inline uint32_t missing_lanes(const uint8_t *block, sn_hash hash, uint32_t lanes,
                                     uint32_t width) {
    uint32_t missing = 0;
    for (uint32_t lane = 0; lane < lanes; lane++) {
        uint32_t bit = sn_lane_bit(hash, lane, width);
        missing |= ((~(uint32_t)block[bit / 8] >> (7 - bit % 8)) & 1) << lane;
    }
    return missing;
}

uint32_t sn_missing_lanes(const sn_geometry *geometry, const uint8_t *block, sn_hash hash) {
    return missing_lanes(block, hash, geometry->lanes, sn_lane_width(geometry));
}

size_t sn_kernel_portable(const sn_bitmap *bitmap, const sn_hash *hashes, size_t count, bool add,
                          uint8_t *absent) {
    /* With a local copy, the compiler knows that writing to a block cannot change the geometry. */
    const sn_bitmap local = *bitmap;
    uint32_t width = sn_lane_width(&local.geometry);
    size_t total = 0;

    for (size_t i = 0; i < count; i++) {
        prefetch_ahead(&local, hashes, i, count);
        sn_hash hash = hashes[i];
        uint8_t *block = sn_block_of(&local, hash);
        bool is_absent = missing_lanes(block, hash, local.geometry.lanes, width) != 0;
        for (uint32_t lane = 0; add && is_absent && lane < local.geometry.lanes; lane++) {
            uint32_t bit = sn_lane_bit(hash, lane, width);
            block[bit / 8] |= (uint8_t)(0x80U >> (bit % 8));
        }
        absent[i] = is_absent;
        total += is_absent;
    }
    return total;
}

/* ---- The AVX2 kernel ----
 *
 * It builds the mask of an item's bits for the whole block, and then tests or ORs the block with
 * it. A block is handled as vectors of 32 bytes, and a vector is eight words of 32 bits. A span is
 * a run of 1, 2 or 4 vectors that overlaps at most eight lanes.
 *
 * One vector computation gives the item's bit in each of a span's eight lanes. A lane is at least
 * as wide as a word, so a word overlaps at most two lanes. Each word picks the bits of its two
 * lanes, and a shift drops a bit that lies outside the word. No gather or scatter instruction is
 * needed. */

#if defined(__x86_64__)

#define AVX2 __attribute__((target("avx2")))

enum {
    MAX_VECTORS = SN_MAX_BLOCK / 32,
    WORD_BITS = 32,
    MIN_BATCH = 4 /* for fewer items, building the lane_table costs more than it saves */
};

/* The eight consecutive lanes that cover one span. */
typedef struct span_lanes {
    _Alignas(32) uint32_t low_factor[8];
    uint32_t high_factor[8];
    int32_t start[8]; /* each lane's first bit, counted from the start of the span */
} span_lanes;

/* What the kernel works out once for each call, from the geometry. */
typedef struct lane_table {
    span_lanes spans[MAX_VECTORS];
    /* For each word of each vector, the two lanes that the word may overlap, as indexes into the
     * lanes of its span. */
    _Alignas(32) uint32_t picks[MAX_VECTORS][2][8];
} lane_table;

/* Fills in the table for spans of `span` vectors. */
static void build_lane_table(const sn_geometry *geometry, uint32_t span, lane_table *table) {
    uint32_t width = sn_lane_width(geometry);
    uint32_t lane = 0;       /* the lane in which `word` starts */
    uint32_t first_lane = 0; /* the lane in which the span starts */
    for (uint32_t word = 0; word < geometry->block_size / 4; word++) {
        lane += word * WORD_BITS >= (lane + 1) * width;
        /* The first word of each span fills in the span's eight lanes. */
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

/* Returns whether a block can be cut into spans of `span` vectors, so that no span overlaps more
 * than eight lanes. */
static bool span_fits(const sn_geometry *geometry, uint32_t span) {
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

/* Computes sn_lane_bit for the eight lanes of a span, counted from the start of the span. `low` and
 * `high` are the halves of the hash's `bits`. The final XOR with 7 converts from Redis's order,
 * which starts at the top bit of each byte, to the order of bits in a little-endian word. */
static AVX2 INLINE __m256i lane_bits(const span_lanes *lanes, __m256i low, __m256i high,
                                     __m256i width) {
    __m256i mixed = _mm256_add_epi32(_mm256_mullo_epi32(low, load(lanes->low_factor)),
                                     _mm256_mullo_epi32(high, load(lanes->high_factor)));
    __m256i bit = _mm256_add_epi32(_mm256_mulhi_epu16(_mm256_srli_epi32(mixed, 16), width),
                                   load(lanes->start));
    return _mm256_xor_si256(bit, _mm256_set1_epi32(7));
}

/* Gives each of a vector's eight words the mask for the bit of the lane that `picks` names for it.
 * `starts` has each word's first bit, counted from the start of the span. If the bit lies outside
 * the word, the shift is out of range, and the mask is 0. */
static AVX2 INLINE __m256i word_masks(__m256i bits, const uint32_t picks[8], __m256i starts) {
    __m256i shift = _mm256_sub_epi32(_mm256_permutevar8x32_epi32(bits, load(picks)), starts);
    return _mm256_sllv_epi32(_mm256_set1_epi32(1), shift);
}

/* The kernel for blocks of `vectors` vectors, in spans of `span` vectors. */
static AVX2 INLINE size_t run_vectors(const sn_bitmap *shared, const sn_hash *hashes, size_t count,
                                      bool add, uint8_t *absent, uint32_t vectors, uint32_t span) {
    /* With a local copy, the compiler knows that writing to a block cannot change the geometry. */
    sn_bitmap bitmap = *shared;
    bitmap.geometry.block_size = vectors * 32;

    lane_table table;
    build_lane_table(&bitmap.geometry, span, &table);
    __m256i width = _mm256_set1_epi32((int)sn_lane_width(&bitmap.geometry));
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        prefetch_ahead(&bitmap, hashes, i, count);
        uint8_t *block = sn_block_of(&bitmap, hashes[i]);
        __m256i low = _mm256_set1_epi32((int)hashes[i].bits);
        __m256i high = _mm256_set1_epi32((int)(hashes[i].bits >> 32));
        __m256i masks[MAX_VECTORS];
        __m256i clear = _mm256_setzero_si256(); /* gathers the item's bits that the block lacks */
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

/* Chooses the longest span that fits, because lane_bits runs once for each span. */
static AVX2 size_t kernel_avx2(const sn_bitmap *bitmap, const sn_hash *hashes, size_t count,
                               bool add, uint8_t *absent) {
    const sn_geometry *geometry = &bitmap->geometry;
    if (count < MIN_BATCH || sn_lane_width(geometry) < WORD_BITS || !span_fits(geometry, 1)) {
        return sn_kernel_portable(bitmap, hashes, count, add, absent);
    }
    /* The common sizes are passed as constants, so that the compiler unrolls their loops. */
    uint32_t vectors = geometry->block_size / 32;
    if (vectors >= 8 && span_fits(geometry, 4)) {
        return vectors == 8 ? run_vectors(bitmap, hashes, count, add, absent, 8, 4)
                            : run_vectors(bitmap, hashes, count, add, absent, vectors, 4);
    }
    if (vectors <= 4 && span_fits(geometry, 2)) {
        return vectors == 2 ? run_vectors(bitmap, hashes, count, add, absent, 2, 2)
                            : run_vectors(bitmap, hashes, count, add, absent, 4, 2);
    }
    return run_vectors(bitmap, hashes, count, add, absent, vectors, 1);
}

sn_kernel_fn *sn_kernel_avx2(void) {
    return __builtin_cpu_supports("avx2") ? kernel_avx2 : NULL;
}

#else

sn_kernel_fn *sn_kernel_avx2(void) {
    return NULL;
}

#endif

size_t sn_kernel_run(const sn_bitmap *bitmap, const sn_hash *hashes, size_t count, bool add,
                     uint8_t *absent) {
    sn_kernel_fn *avx2 = sn_kernel_avx2();
    sn_kernel_fn *fastest = avx2 != NULL ? avx2 : sn_kernel_portable;
    return fastest(bitmap, hashes, count, add, absent);
}

/* ---- Sifting ----
 *
 * One clear bit proves that a hash is absent. So two stages each test three lanes, which lie in one
 * or two cache lines, and drop the hashes that fail. Only the survivors go through the
 * full kernel. */

enum {
    SIFT_RUN = 2048, /* the hashes that go through the stages together */
    STAGE_LANES = 3, /* in a full layer, each lane rules out half of the absent hashes */
    STAGES = 2
};

/* The hashes that no stage has ruled out yet. */
typedef struct survivors {
    size_t count;
    sn_hash hashes[SIFT_RUN];
    uint16_t origins[SIFT_RUN]; /* each hash's index in the run */
} survivors;

/* Runs one stage: tests STAGE_LANES lanes from `first`, and puts the hashes that have all those
 * bits in `left`. For the first stage `origins` is NULL. For a later stage, `hashes` and `origins`
 * are the arrays of `left` itself. */
static INLINE void sift_stage(const sn_bitmap *bitmap, const sn_hash *hashes,
                              const uint16_t *origins, size_t count, uint32_t first,
                              survivors *left) {
    const uint8_t *blocks[SIFT_RUN];
    uint32_t width = sn_lane_width(&bitmap->geometry);
    size_t start = first * width / 8;
    size_t last = ((first + STAGE_LANES) * width - 1) / 8;
    uint8_t passed[SIFT_RUN];
    for (size_t i = 0; i < count; i++) {
        blocks[i] = sn_block_of(bitmap, hashes[i]);
    }
    for (size_t i = 0; i < count; i++) {
        for (size_t next = i == 0 ? 0 : i + SN_PREFETCH_DISTANCE;
             next <= i + SN_PREFETCH_DISTANCE && next < count; next++) {
            __builtin_prefetch(blocks[next] + start);
            __builtin_prefetch(blocks[next] + last);
        }
        uint32_t all_set = 0x80; /* each tested bit is shifted to this position */
        for (uint32_t lane = first; lane < first + STAGE_LANES; lane++) {
            uint32_t bit = sn_lane_bit(hashes[i], lane, width);
            all_set &= (uint32_t)blocks[i][bit / 8] << bit % 8;
        }
        passed[i] = (uint8_t)(all_set >> 7);
    }
    /* The survivors are gathered in a separate loop. In the loop above, the address of each write
     * would depend on a cache miss, and that would hold up the loads that follow. */
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        left->hashes[kept] = hashes[i];
        left->origins[kept] = origins != NULL ? origins[i] : (uint16_t)i;
        kept += passed[i];
    }
    left->count = kept;
}

void sn_kernel_sift(const sn_bitmap *bitmap, const sn_hash *hashes, size_t count, uint8_t *absent) {
    /* With a local copy, the compiler knows that the writes below cannot change the geometry. */
    const sn_bitmap local = *bitmap;
    if (local.geometry.lanes <= STAGES * STAGE_LANES || count < SN_PREFETCH_BURST) {
        (void)sn_kernel_run(bitmap, hashes, count, false, absent);
        return;
    }
    memset(absent, 1, count);
    for (size_t first = 0; first < count; first += SIFT_RUN) {
        survivors left;
        uint8_t survivor_absent[SIFT_RUN];
        sift_stage(&local, hashes + first, NULL, sn_min(SIFT_RUN, count - first), 0, &left);
        sift_stage(&local, left.hashes, left.origins, left.count, STAGE_LANES, &left);
        (void)sn_kernel_run(&local, left.hashes, left.count, false, survivor_absent);
        for (size_t i = 0; i < left.count; i++) {
            absent[first + left.origins[i]] = survivor_absent[i];
        }
    }
}

/* ---- Whole shards ---- */

uint64_t sn_count_bits(const uint8_t *bytes, size_t size) {
    uint64_t total = 0;
    for (size_t at = 0; at + 8 <= size; at += 8) {
        total += (uint64_t)__builtin_popcountll(sn_get(bytes + at, 8));
    }
    return total;
}

void sn_or_bytes(uint8_t *restrict into, const uint8_t *restrict from, size_t size) {
    for (size_t at = 0; at < size; at++) {
        into[at] |= from[at];
    }
}
