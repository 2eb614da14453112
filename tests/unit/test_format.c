/* The expected bytes are written out from the tables in docs/format.md. */
#include "support/testing.h"

#include <math.h>

#include "core/bytes.h"
#include "core/format.h"

static const sn_root root = {.id = 0x0102030405060708,
                             .capacity = 100000000,
                             .error_rate = 0.25,
                             .window_ms = 60000,
                             .max_size = 1 << 30,
                             .type = SEEN_TYPE_INFOHASH,
                             .grows = true};

static const sn_layer layer = {.number = 7,
                               .generation = 9,
                               .level = 2,
                               .capacity = 1000,
                               .error_rate = 0.125,
                               .geometry = {145, 14335, 128, 10}};

static void assert_record(const uint8_t *bytes, const char *expected) {
    assert_memory_equal(bytes, expected, 56);
    assert_int_equal(sn_get(bytes + 56, 8), sn_checksum(expected, 56));
}

static void a_root_is_laid_out_as_documented(void **state) {
    (void)state;
    uint8_t bytes[SN_ROOT_SIZE];
    sn_root decoded;
    sn_root_encode(&root, bytes);
    assert_int_equal(sn_root_decode(bytes, sizeof bytes, &decoded), SN_DECODED);
    sn_root_encode(&decoded, bytes);
    assert_int_equal(bytes[9], 3);
    bytes[9] = 2; /* the checksum is that of the version whose fields it has */
    assert_record(bytes, "SEENROOT"
                         "\0\2\2\1\0\0\0\0"
                         "\1\2\3\4\5\6\7\10"
                         "\0\0\0\0\x05\xf5\xe1\0"
                         "\x3f\xd0\0\0\0\0\0\0"
                         "\0\0\0\0\0\0\xea\x60"
                         "\0\0\0\0\x40\0\0\0");
}

static void a_layer_is_laid_out_as_documented(void **state) {
    (void)state;
    uint8_t bytes[SN_LAYER_RECORD_SIZE];
    sn_layer decoded;
    sn_layer_encode(&layer, bytes);
    assert_true(sn_layer_decode(bytes, sizeof bytes, &decoded));
    assert_false(sn_layer_decode(bytes, sizeof bytes - 1, &decoded));
    sn_layer_encode(&decoded, bytes);
    assert_record(bytes, "SEENLAYR"
                         "\0\0\0\0\0\0\0\7"
                         "\0\0\0\0\0\0\0\11"
                         "\0\0\0\0\0\0\x03\xe8"
                         "\x3f\xc0\0\0\0\0\0\0"
                         "\0\0\0\x91\0\0\x37\xff"
                         "\0\x80\x0a\2\0\0\0\0");
}

static void a_fingerprint_layer_is_laid_out_and_hashed_as_documented(void **state) {
    (void)state;
    uint8_t bytes[SN_LAYER_RECORD_SIZE];
    sn_layer changed = layer;
    changed.fingerprint_width = 40;
    changed.origin = 0xabcdef;
    sn_layer_encode(&changed, bytes);
    assert_memory_equal(bytes + 52, "\x28\xab\xcd\xef", 4);
    sn_layer bad[] = {changed, changed, changed};
    assert_true(sn_layer_decode(bytes, sizeof bytes, &changed));
    assert_true(changed.fingerprint_width == 40 && changed.origin == 0xabcdef);
    bad[0].fingerprint_width = 65;
    bad[1].fingerprint_width = 0;
    bad[2].level = 0;
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        sn_layer_encode(&bad[i], bytes);
        assert_false(sn_layer_decode(bytes, sizeof bytes, &changed));
    }
    sn_hash hash = sn_fingerprint_hash(0xb5e9c1ad071b3e7f, 40); /* the place of "hello" */
    assert_int_equal(hash.place, 0xb5e9c1ad07000000);
    assert_int_equal(hash.bits, 0x9a379797edcd6ea0);
}

static void a_shard_header_is_laid_out_as_documented(void **state) {
    (void)state;
    uint8_t expected[SN_HEADER_SIZE] = "SEENBITS\1\x0a\0\x80\0\0\x37\xff";
    sn_put(expected + 16, 7, sn_checksum("\1\2\3\4\5\6\7\10\0\0\0\0\0\0\0\7\0\0\0\3", 20) | 1);
    uint8_t bytes[SN_HEADER_SIZE];
    sn_header_encode(root.id, &layer, 3, bytes);
    assert_memory_equal(bytes, expected, sizeof bytes);

    sn_geometry geometry;
    size_t size = 55 + 14335 * 128;
    assert_true(sn_header_decode(bytes, size, &geometry));
    assert_true(sn_geometry_equal(&geometry, &(sn_geometry){1, 14335, 128, 10}));
    assert_false(sn_header_decode(bytes, size - 1, &geometry));
    assert_false(sn_header_decode(bytes, size + 1, &geometry));
    bytes[8] = 2;
    assert_false(sn_header_decode(bytes, size, &geometry));
}

static void a_fallback_is_laid_out_as_documented_and_any_flipped_bit_is_noticed(void **state) {
    (void)state;
    static const char expected[] = "SEENFALL\1\2\3\4\5\6\7\10\1\0\4/old";
    uint8_t bytes[SN_FALLBACK_RECORD_SIZE] = {0};
    size_t size = sn_fallback_encode(&(sn_fallback){root.id, true, "/old"}, bytes);
    assert_int_equal(size, 31);
    assert_memory_equal(bytes, expected, 23);
    assert_int_equal(sn_get(bytes + 23, 8), sn_checksum(expected, 23));
    sn_fallback decoded;
    assert_true(sn_fallback_decode(bytes, &decoded));
    assert_true(decoded.id == root.id && decoded.beside);
    assert_string_equal(decoded.address, "/old");
    for (size_t bit = 0; bit < 8 * size; bit++) {
        bytes[bit / 8] ^= 1 << bit % 8;
        assert_false(sn_fallback_decode(bytes, &decoded));
        bytes[bit / 8] ^= 1 << bit % 8;
    }
}

static void stamp_names_one_shard_sealed_or_not(void **state) {
    (void)state;
    uint64_t stamp = sn_shard_stamp(1, 2, 3);
    assert_false(sn_stamp_sealed(stamp));
    assert_true(sn_stamp_sealed(stamp + 1) && sn_stamp_matches(stamp + 1, stamp));
    assert_false(sn_stamp_matches(0, stamp));
    assert_false(sn_stamp_matches(sn_shard_stamp(0, 2, 3), stamp));
    assert_false(sn_stamp_matches(sn_shard_stamp(1, 0, 3), stamp));
    assert_false(sn_stamp_matches(sn_shard_stamp(1, 2, 0), stamp));
}

static void any_flipped_bit_is_noticed(void **state) {
    (void)state;
    for (size_t bit = 0; bit < 8 * SN_ROOT_SIZE; bit++) {
        uint8_t bytes[SN_ROOT_SIZE];
        sn_root_encode(&root, bytes);
        bytes[bit / 8] ^= 1 << bit % 8;
        bool same_root_before_its_upgrade = bytes[9] == 2;
        assert_int_equal(sn_root_decode(bytes, sizeof bytes, &(sn_root){0}) == SN_DECODED,
                         same_root_before_its_upgrade);
        sn_layer_encode(&layer, bytes);
        bytes[bit / 8] ^= 1 << bit % 8;
        assert_false(sn_layer_decode(bytes, sizeof bytes, &(sn_layer){0}));
    }
}

static void foreign_newer_and_truncated_roots_differ(void **state) {
    (void)state;
    uint8_t bytes[SN_ROOT_SIZE + 1] = {0};
    sn_root decoded;
    assert_int_equal(sn_root_decode(bytes, SN_ROOT_SIZE, &decoded), SN_FOREIGN);
    sn_root_encode(&root, bytes);
    for (size_t size = 0; size < SN_ROOT_SIZE; size++) {
        assert_int_equal(sn_root_decode(bytes, size, &decoded), size < 8 ? SN_FOREIGN : SN_DAMAGED);
    }
    assert_int_equal(sn_root_decode(bytes, sizeof bytes, &decoded), SN_DAMAGED);
    bytes[9] = 4; /* a later version may have another size and checksum */
    assert_int_equal(sn_root_decode(bytes, sizeof bytes, &decoded), SN_NEWER);
}

static void version_2_has_an_expansion_and_refuses_unknown_flags(void **state) {
    (void)state;
    sn_root expanding = root;
    expanding.expansion = 0x1234;
    uint8_t bytes[SN_ROOT_SIZE];
    sn_root decoded;
    sn_root_encode(&expanding, bytes);
    assert_memory_equal(bytes + 8, "\0\3", 2);
    assert_memory_equal(bytes + 11, "\1\0\0\x12\x34", 5);
    assert_int_equal(sn_root_decode(bytes, sizeof bytes, &decoded), SN_DECODED);
    assert_true(!decoded.version_1_growth && decoded.expansion == 0x1234);
    bytes[9] = 2;
    assert_int_equal(sn_root_decode(bytes, sizeof bytes, &decoded), SN_DECODED);
    bytes[11] |= 0x80;
    sn_put(bytes + 56, 8, sn_checksum(bytes, 56));
    assert_int_equal(sn_root_decode(bytes, sizeof bytes, &decoded), SN_NEWER);
}

static void a_root_of_version_1_keeps_its_steps_of_growth_even_when_upgraded(void **state) {
    (void)state;
    uint8_t bytes[SN_ROOT_SIZE];
    sn_root_encode(&root, bytes);
    bytes[9] = 1;
    sn_put(bytes + 56, 8, sn_checksum(bytes, 56));
    for (uint8_t version = 1; version <= 3; version += 2) {
        bytes[9] = version;
        sn_root decoded;
        assert_int_equal(sn_root_decode(bytes, sizeof bytes, &decoded), SN_DECODED);
        assert_true(decoded.version_1_growth);
    }
}

static void roots_out_of_range_are_damaged(void **state) {
    (void)state;
    sn_root bad[] = {root, root, root, root, root, root, root, root, root};
    bad[0].capacity = 0;
    bad[1].capacity = SEEN_MAX_CAPACITY + 1;
    bad[2].error_rate = 0.51;
    bad[3].error_rate = 9e-10;
    bad[4].error_rate = NAN;
    bad[5].window_ms = SN_MIN_WINDOW_MS - 1;
    bad[6].window_ms = SN_MAX_DURATION_MS + 1;
    bad[7].grows = false;
    bad[8].type = SEEN_TYPE_DEFAULT;
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        uint8_t bytes[SN_ROOT_SIZE];
        sn_root_encode(&bad[i], bytes);
        assert_int_equal(sn_root_decode(bytes, sizeof bytes, &(sn_root){0}), SN_DAMAGED);
    }
}

static void impossible_geometries_are_refused(void **state) {
    (void)state;
    static const sn_geometry bad[] = {{0, 1, 64, 1}, {SN_MAX_SHARDS + 1, 1, 64, 1},
                                      {1, 0, 64, 1}, {1, 65537, 64, 1},
                                      {1, 1, 0, 1},  {1, 1, 32, 1},
                                      {1, 1, 96, 1}, {1, 1, 4096, 1},
                                      {1, 1, 64, 0}, {1, 1, 64, 33}};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        uint8_t bytes[SN_LAYER_RECORD_SIZE];
        sn_layer changed = layer;
        changed.geometry = bad[i];
        sn_layer_encode(&changed, bytes);
        assert_false(sn_layer_decode(bytes, sizeof bytes, &changed));
    }
}

static bool marks_decode(sn_marks marks) {
    uint8_t bytes[SN_MARKS_SIZE];
    sn_marks_encode(bytes);
    assert_memory_equal(bytes, "SEENMARK", 8);
    for (size_t i = 0; i < SN_MARK_COUNT; i++) {
        sn_put(bytes + 8 + 8 * i, 8, marks.at[i]);
    }
    sn_marks decoded = {0};
    assert_false(sn_marks_decode(bytes, sizeof bytes - 1, &decoded));
    return sn_marks_decode(bytes, sizeof bytes, &decoded) &&
           memcmp(decoded.at, marks.at, sizeof marks.at) == 0;
}

/* Each is made, sealed, retired, swept and leased. */
static void marks_must_be_in_order(void **state) {
    (void)state;
    assert_true(marks_decode((sn_marks){.at = {0, 0, 0, 0, 0}}));
    assert_true(marks_decode((sn_marks){.at = {9, 8, 5, 4, 1}}));
    assert_true(marks_decode((sn_marks){.at = {130, 129, 2, 2, 0}}));
    assert_false(marks_decode((sn_marks){.at = {131, 129, 2, 2, 0}}));
    assert_false(marks_decode((sn_marks){.at = {0, 1, 0, 0, 0}}));
    assert_true(marks_decode((sn_marks){.at = {9, 9, 9, 9, 0}}));
    assert_false(marks_decode((sn_marks){.at = {9, 10, 5, 4, 0}}));
    assert_false(marks_decode((sn_marks){.at = {9, 4, 5, 4, 0}}));
    assert_false(marks_decode((sn_marks){.at = {9, 8, 5, 6, 0}}));
    assert_false(marks_decode((sn_marks){.at = {9, 8, 5, 4, 2}}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_root_is_laid_out_as_documented),
        cmocka_unit_test(a_layer_is_laid_out_as_documented),
        cmocka_unit_test(a_fingerprint_layer_is_laid_out_and_hashed_as_documented),
        cmocka_unit_test(a_shard_header_is_laid_out_as_documented),
        cmocka_unit_test(a_fallback_is_laid_out_as_documented_and_any_flipped_bit_is_noticed),
        cmocka_unit_test(stamp_names_one_shard_sealed_or_not),
        cmocka_unit_test(any_flipped_bit_is_noticed),
        cmocka_unit_test(foreign_newer_and_truncated_roots_differ),
        cmocka_unit_test(version_2_has_an_expansion_and_refuses_unknown_flags),
        cmocka_unit_test(a_root_of_version_1_keeps_its_steps_of_growth_even_when_upgraded),
        cmocka_unit_test(roots_out_of_range_are_damaged),
        cmocka_unit_test(impossible_geometries_are_refused),
        cmocka_unit_test(marks_must_be_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
