/* Tests the hash and the kernels, against the published vectors and a bit-by-bit model. */
#include "support/testing.h"

#include <stdlib.h>
#include <string.h>

#include "core/kernel.h"

enum {
    BATCH = 100 /* several times the prefetch distance */
};

static sn_hash hash_of(seen_type type, const char *text) {
    sn_hash hash;
    seen_answer answer;
    seen_item item = {text, strlen(text)};
    assert_int_equal(sn_hash_items(type, &item, 1, &hash, &answer), 1);
    return hash;
}

static bool bit_at(const uint8_t *bytes, size_t bit) {
    return (bytes[bit / 8] & (0x80 >> (bit % 8))) != 0;
}

/* The test vectors are those of docs/format.md. */
static void the_published_vectors_hold(void **state) {
    (void)state;
    static const sn_geometry geometry = {145, 14335, 128, 10};
    static const struct {
        const char *key;
        sn_hash hash;
        seen_type type;
        uint32_t shard;
        uint32_t block;
        uint32_t bits[10];
    } vectors[] = {
        // clang-format off
        {"", {0x99aa06d3014798d8, 0x6001c324468d497f}, SEEN_TYPE_TEXT,
         87, 520, {29, 109, 237, 405, 465, 599, 662, 769, 823, 939}},
        {"hello", {0xb5e9c1ad071b3e7f, 0xc779cfaa5e523818}, SEEN_TYPE_TEXT,
         103, 526, {9, 163, 252, 356, 428, 570, 642, 813, 840, 963}},
        {"https://example.org/", {0x9db2570db118aad0, 0xd5065686b5f20b16}, SEEN_TYPE_TEXT,
         89, 4592, {1, 179, 212, 395, 417, 595, 620, 797, 840, 940}},
        {"c3499c2729730a7f807efb8676a92dcb6f8a3f8f", {0x3ab37e59a11c7c2d, 0x321d74f6a5277a93},
         SEEN_TYPE_INFOHASH, 33, 3565, {27, 150, 263, 336, 429, 600, 617, 775, 877, 935}},
        // clang-format on
    };
    for (size_t v = 0; v < COUNT_OF(vectors); v++) {
        sn_hash hash = hash_of(vectors[v].type, vectors[v].key);
        assert_memory_equal(&hash, &vectors[v].hash, sizeof hash);
        assert_int_equal(sn_shard_of(&geometry, hash), vectors[v].shard);
        assert_int_equal(sn_block_offset(&geometry, hash), vectors[v].block * 128);

        uint8_t block[128] = {0};
        uint8_t absent;
        sn_kernel_run(&(sn_bitmap){{1, 1, 128, 10}, block, 0}, &hash, 1, true, &absent);
        assert_int_equal(sn_count_bits(block, sizeof block), 10);
        for (size_t lane = 0; lane < 10; lane++) {
            assert_true(bit_at(block, vectors[v].bits[lane]));
        }
    }
}

static void lane_factors_are_as_derived(void **state) {
    (void)state;
    for (int row = 0; row < 2; row++) {
        for (int lane = 0; lane < SN_MAX_LANES; lane++) {
            uint8_t key[] = {(uint8_t)('a' + row), (uint8_t)lane};
            assert_int_equal(sn_lane_factors[row][lane], (uint32_t)sn_checksum(key, 2) | 1);
        }
    }
}

static void extreme_places_stay_inside(void **state) {
    (void)state;
    sn_geometry largest = {SN_MAX_SHARDS, SN_MAX_SHARD / SN_MIN_BLOCK, SN_MIN_BLOCK, 1};
    sn_hash last = {UINT64_MAX, 0};
    assert_int_equal(sn_shard_of(&largest, last), SN_MAX_SHARDS - 1);
    assert_int_equal(sn_block_offset(&largest, last), SN_MAX_SHARD - SN_MIN_BLOCK);
    assert_int_equal(sn_shard_of(&largest, (sn_hash){0, UINT64_MAX}), 0);
    assert_int_equal(sn_block_offset(&largest, (sn_hash){0, UINT64_MAX}), 0);
}

/* The model of a kernel, which works one bit at a time. It returns the lanes that were clear. */
static uint32_t reference(const sn_bitmap *bitmap, sn_hash hash, bool add) {
    uint8_t *block = sn_block_of(bitmap, hash);
    uint32_t missing = 0;
    for (uint32_t lane = 0; lane < bitmap->geometry.lanes; lane++) {
        uint32_t bit = sn_lane_bit(hash, lane, sn_lane_width(&bitmap->geometry));
        missing |= (uint32_t)!bit_at(block, bit) << lane;
        block[bit / 8] |= add ? 0x80 >> (bit % 8) : 0;
    }
    return missing;
}

/* Every third item repeats an earlier one, which is often the one just before it. */
static void fill_batch(sn_hash *hashes, uint64_t *seed) {
    for (size_t i = 0; i < BATCH; i++) {
        uint64_t place = next_random(seed);
        size_t earlier = i % 3 == 2 && i % 2 == 0 ? place % i : i - 1;
        hashes[i] = i % 3 == 2 ? hashes[earlier] : (sn_hash){place, next_random(seed)};
    }
}

static void compare_batch(sn_kernel_fn *kernel, const sn_bitmap *actual, const sn_bitmap *expected,
                          const sn_hash *hashes, size_t count, bool add) {
    uint8_t absent[BATCH];
    size_t total = kernel(actual, hashes, count, add, absent);
    for (size_t i = 0; i < count; i++) {
        uint32_t missing =
            sn_missing_lanes(&expected->geometry, sn_block_of(expected, hashes[i]), hashes[i]);
        assert_int_equal(missing, reference(expected, hashes[i], add));
        assert_int_equal(absent[i], missing != 0);
        total -= absent[i];
    }
    assert_int_equal(total, 0);
}

/* The shards are an odd number of bytes apart, and the last ends where its allocation does. */
static void compare_geometry(sn_kernel_fn *kernel, sn_geometry geometry, uint64_t *seed) {
    size_t stride = sn_shard_size(&geometry);
    size_t size = geometry.shards * stride;
    uint8_t *bytes[] = {calloc(1, size), calloc(1, size)};
    assert_true(bytes[0] != NULL && bytes[1] != NULL);
    sn_bitmap actual = {geometry, bytes[0] + SN_HEADER_SIZE, stride};
    sn_bitmap expected = {geometry, bytes[1] + SN_HEADER_SIZE, stride};
    static const size_t counts[] = {0, 1, SN_PREFETCH_DISTANCE, SN_PREFETCH_DISTANCE + 1, BATCH};
    for (size_t c = 0; c < COUNT_OF(counts); c++) {
        sn_hash hashes[BATCH];
        fill_batch(hashes, seed);
        compare_batch(kernel, &actual, &expected, hashes, counts[c] / 2, true);
        compare_batch(kernel, &actual, &expected, hashes, counts[c], false);
        compare_batch(kernel, &actual, &expected, hashes, counts[c], true);
        assert_memory_equal(bytes[0], bytes[1], size);
    }
    free(bytes[0]);
    free(bytes[1]);
}

static void compare_every_shape(sn_kernel_fn *kernel) {
    uint64_t seed = 1;
    for (uint32_t block_size = SN_MIN_BLOCK; block_size <= SN_MAX_BLOCK; block_size *= 2) {
        for (uint32_t lanes = 1; lanes <= SN_MAX_LANES; lanes++) {
            compare_geometry(kernel, (sn_geometry){3, 2, block_size, lanes}, &seed);
        }
    }
}

static void portable_kernel_matches_the_reference(void **state) {
    (void)state;
    compare_every_shape(sn_kernel_portable);
}

/* This tests the AVX2 kernel, if the CPU has AVX2. */
static void fastest_kernel_matches_the_reference(void **state) {
    (void)state;
#if defined(__x86_64__)
    assert_int_equal(sn_kernel_avx2() != NULL, __builtin_cpu_supports("avx2") != 0);
#endif
    compare_every_shape(sn_kernel_run);
}

static size_t sift_or_add(const sn_bitmap *bitmap, const sn_hash *hashes, size_t count, bool add,
                          uint8_t *absent) {
    if (add) {
        return sn_kernel_run(bitmap, hashes, count, add, absent);
    }
    sn_kernel_sift(bitmap, hashes, count, absent);
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += absent[i];
    }
    return total;
}

static void sifting_matches_the_reference(void **state) {
    (void)state;
    compare_every_shape(sift_or_add);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_published_vectors_hold),
        cmocka_unit_test(lane_factors_are_as_derived),
        cmocka_unit_test(extreme_places_stay_inside),
        cmocka_unit_test(portable_kernel_matches_the_reference),
        cmocka_unit_test(sifting_matches_the_reference),
        cmocka_unit_test(fastest_kernel_matches_the_reference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
