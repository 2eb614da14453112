/* Tests the table of fingerprints against a plain sorted set, and its stored form against a
 * bit-by-bit model. The linker sends allocations through this file, so that they can fail on cue.
 */
#include "support/testing.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "core/bytes.h"
#include "set/mirror/table/arena.h"
#include "set/mirror/table/elias_fano.h"
#include "set/mirror/table/table.h"

/* ---- Allocations that fail ---- */

static long until_failure = -1;

void *__real_sn_allocate(size_t count, size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_mmap64(void *at, size_t size, int protection, int flags, int fd, off_t offset);
__typeof__(__real_sn_allocate) __wrap_sn_allocate;
__typeof__(__real_calloc) __wrap_calloc;
__typeof__(__real_mmap64) __wrap_mmap64;

void *__wrap_sn_allocate(size_t count, size_t size) {
    return until_failure-- == 0 ? NULL : __real_sn_allocate(count, size);
}

void *__wrap_calloc(size_t count, size_t size) {
    return until_failure-- == 0 ? NULL : __real_calloc(count, size);
}

void *__wrap_mmap64(void *at, size_t size, int protection, int flags, int fd, off_t offset) {
    return until_failure-- == 0 ? MAP_FAILED
                                : __real_mmap64(at, size, protection, flags, fd, offset);
}

/* ---- The model ---- */

enum {
    UNIVERSE = 12000,
    MAX_BATCH = 700,
    MAX_STORED = 16 + UNIVERSE * 8
};

/* A plain set: the fingerprints that a test may use, in rising order, and which are present. */
typedef struct model {
    unsigned width;
    size_t count;
    uint64_t keys[UNIVERSE];
    bool present[UNIVERSE];
} model;

/* Each shape is a mask of the bits that vary between keys. */
static const uint64_t shapes[] = {
    UINT64_MAX,         /* random */
    0x01ffffffffffffff, /* two sectors, so that their lists are long */
    0x03000fffffffffff, /* values that share their high part and their home bucket */
    0x00f00000000fffff, /* clusters, with long gaps between them */
};

static int compare_keys(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void make_model(model *set, unsigned width, uint64_t varying, uint64_t *seed) {
    uint64_t choices[] = {0, UINT64_MAX, next_random(seed)};
    uint64_t fixed = choices[next_random(seed) % COUNT_OF(choices)] & ~varying;
    *set = (model){.width = width};
    for (size_t i = 0; i < UNIVERSE; i++) {
        uint64_t bits = i < 2 ? choices[i] : next_random(seed);
        set->keys[i] = sn_fingerprint(fixed | (bits & varying), width);
    }
    qsort(set->keys, UNIVERSE, sizeof *set->keys, compare_keys);
    for (size_t i = 0; i < UNIVERSE; i++) {
        if (i == 0 || set->keys[i] != set->keys[set->count - 1]) {
            set->keys[set->count++] = set->keys[i];
        }
    }
}

static void set_bit(uint8_t *bytes, uint64_t at, uint64_t bit) {
    bytes[at / 8] |= (uint8_t)((bit & 1) << at % 8);
}

/* Writes a stored form as docs/format.md describes it, and returns its size. */
static size_t encode(unsigned width, const uint64_t *keys, size_t count, uint8_t *bytes) {
    unsigned high_bits = 0;
    while (UINT64_C(1) << high_bits < count) {
        high_bits++;
    }
    unsigned low_bits = width - 8 - high_bits;
    size_t lows_at = 4 + (count + (UINT64_C(1) << high_bits) + 7) / 8;
    size_t size = lows_at + (count * low_bits + 7) / 8;
    memset(bytes, 0, size);
    for (unsigned bit = 0; bit < 32; bit++) {
        set_bit(bytes, bit, count >> bit);
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t value = keys[i] << 8 >> (72 - width);
        set_bit(bytes + 4, (value >> low_bits) + i, 1);
        for (unsigned bit = 0; bit < low_bits; bit++) {
            set_bit(bytes + lows_at, i * low_bits + bit, value >> bit);
        }
    }
    return count > 0 ? size : 0;
}

static seen_item stored_form(sn_table *table, unsigned sector) {
    seen_item bytes;
    uint64_t count;
    assert_int_equal(sn_table_sector_bytes(table, sector, &bytes, &count), SEEN_OK);
    return bytes;
}

static void assert_finds_match(const sn_table *table, const model *set, uint64_t *seed) {
    static bool found[UNIVERSE];
    for (size_t at = 0, count; at < set->count; at += count) {
        count = sn_min(next_random(seed) % 100, set->count - at);
        sn_table_find(table, set->keys + at, count, found + at);
    }
    assert_memory_equal(found, set->present, set->count);
}

/* Compares a sector's listing and its stored form with the model, and loads that form again. */
static void assert_sector_matches(sn_table *table, const model *set, unsigned sector) {
    static uint64_t expected[UNIVERSE];
    static uint8_t encoded[MAX_STORED];
    size_t count = 0;
    for (size_t i = 0; i < set->count; i++) {
        if (set->present[i] && sn_sector_of(set->keys[i]) == sector) {
            expected[count++] = set->keys[i];
        }
    }
    uint64_t *listed;
    size_t listed_count;
    assert_int_equal(sn_table_list_sector(table, sector, &listed, &listed_count), SEEN_OK);
    assert_int_equal(listed_count, count);
    assert_memory_equal(listed, expected, count * sizeof *listed);
    free(listed);

    seen_item bytes;
    uint64_t stored_count;
    assert_int_equal(sn_table_sector_bytes(table, sector, &bytes, &stored_count), SEEN_OK);
    assert_int_equal(stored_count, count);
    assert_int_equal(bytes.size, encode(set->width, expected, count, encoded));
    assert_memory_equal(bytes.data, encoded, bytes.size);
    if (count % 2 == 0) {
        assert_int_equal(sn_table_load_sector(table, sector, bytes), SEEN_OK);
    }
}

/* Puts a random batch, with repeats, and with rubbish below the fingerprints. */
static void put_batch(sn_table *table, model *set, bool present, uint64_t *seed) {
    uint64_t keys[MAX_BATCH];
    size_t count = next_random(seed) % MAX_BATCH;
    for (size_t i = 0; i < count; i++) {
        size_t pick = next_random(seed) % set->count;
        set->present[pick] = present;
        keys[i] = set->keys[pick] | (next_random(seed) & ~sn_fingerprint(UINT64_MAX, set->width));
    }
    assert_int_equal(sn_table_put(table, keys, count, present), SEEN_OK);
}

/* The set grows, then shrinks, and is then emptied. */
static void compare_with_model(sn_table *table, model *set, uint64_t *seed) {
    assert_finds_match(table, set, seed);
    for (unsigned step = 0; step < 80; step++) {
        put_batch(table, set, next_random(seed) % 8 < (step < 40 ? 7 : 1), seed);
        if (step % 8 == 0) {
            assert_finds_match(table, set, seed);
        }
        if (step % 3 == 0) {
            uint64_t key =
                step % 9 == 0 ? next_random(seed) : set->keys[next_random(seed) % set->count];
            assert_sector_matches(table, set, sn_sector_of(key));
        }
    }
    assert_int_equal(sn_table_put(table, set->keys, set->count, false), SEEN_OK);
    memset(set->present, 0, sizeof set->present);
    assert_finds_match(table, set, seed);
    for (unsigned sector = 0; sector < SN_TABLE_SECTORS; sector++) {
        assert_int_equal(stored_form(table, sector).size, 0);
    }
}

static void compare_every_width(sn_table *(*make)(unsigned width)) {
    static model set;
    uint64_t seed = 24;
    for (unsigned width = SN_MIN_WIDTH; width <= SN_MAX_WIDTH; width++) {
        for (size_t shape = 0; shape < COUNT_OF(shapes); shape++) {
            if (width % 16 == 0 || width % COUNT_OF(shapes) == shape) {
                sn_table *table = make(width);
                make_model(&set, width, shapes[shape], &seed);
                compare_with_model(table, &set, &seed);
                sn_table_free(table);
            }
        }
    }
}

static void the_fastest_table_matches_a_plain_set(void **state) {
    (void)state;
    compare_every_width(sn_table_new);
}

static void the_portable_table_matches_a_plain_set(void **state) {
    (void)state;
    compare_every_width(sn_table_new_portable);
}

/* ---- Large tables ---- */

static seen_status put_random(sn_table *table, size_t count, uint64_t *seed) {
    seen_status status = SEEN_OK;
    for (size_t at = 0; at < count && status == SEEN_OK; at += MAX_BATCH) {
        uint64_t keys[MAX_BATCH];
        size_t batch = sn_min(MAX_BATCH, count - at);
        for (size_t i = 0; i < batch; i++) {
            keys[i] = next_random(seed);
        }
        status = sn_table_put(table, keys, batch, true);
    }
    return status;
}

static size_t count_found(const sn_table *table, size_t count, uint64_t seed) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t key = next_random(&seed);
        bool found;
        sn_table_find(table, &key, 1, &found);
        total += found;
    }
    return total;
}

/* The table is large enough for its memory to be moved to huge pages, and then moved again. */
static void a_large_table_is_whole_and_of_the_estimated_size(void **state) {
    (void)state;
    static const size_t counts[] = {10, 1000, 30000, 262144, 1500000};
    sn_table *table = sn_table_new(64);
    uint64_t seed = 1;
    size_t total = 0;
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        assert_int_equal(put_random(table, counts[i] - total, &seed), SEEN_OK);
        total = counts[i];
        uint64_t size = 0;
        for (unsigned sector = 0; sector < SN_TABLE_SECTORS; sector++) {
            size += stored_form(table, sector).size;
        }
        uint64_t margin = total > 1000 ? size / 200 : size / 10;
        assert_in_range(sn_table_stored_size(64, total), size - margin, size + margin);
        assert_true(sn_table_memory_size(64, total) > size);
    }
    assert_int_equal(count_found(table, total + 10000, 1), total);
    sn_table_free(table);
}

static void stored_forms_last_while_others_are_asked_for(void **state) {
    (void)state;
    sn_table *table = sn_table_new(40);
    sn_table *copy = sn_table_new(40);
    uint64_t seed = 2;
    assert_int_equal(put_random(table, 100000, &seed), SEEN_OK);
    seen_item forms[SN_TABLE_SECTORS];
    for (unsigned sector = 0; sector < SN_TABLE_SECTORS; sector++) {
        forms[sector] = stored_form(table, sector);
    }
    for (unsigned sector = 0; sector < SN_TABLE_SECTORS; sector++) {
        assert_int_equal(sn_table_load_sector(copy, sector, forms[sector]), SEEN_OK);
    }
    assert_int_equal(count_found(copy, 110000, 2), 100000);
    sn_table_free(table);
    sn_table_free(copy);
}

/* Each stored form that is asked for lets a list grow into its buckets. Some of these lists have
 * few buckets left when their index doubles, at 2,049 values. */
static void a_list_never_outgrows_its_block(void **state) {
    (void)state;
    for (uint64_t start = 1500; start < 1800; start += 4) {
        sn_table *table = sn_table_new(64);
        uint64_t seed = 5;
        assert_int_equal(put_random(table, 3000, &seed), SEEN_OK);
        for (uint64_t count = 0; count < 2100; count++) {
            uint64_t key = next_random(&seed) >> 8;
            assert_int_equal(sn_table_put(table, &key, 1, true), SEEN_OK);
            if (count == start) {
                assert_int_equal(sn_table_load_sector(table, 0, stored_form(table, 0)), SEEN_OK);
            }
            assert_true(count < start || stored_form(table, 0).size > 0);
        }
        assert_int_equal(count_found(table, 3000, 5), 3000);
        sn_table_free(table);
    }
}

static void the_estimates_rise_with_each_item_and_meet_the_targets(void **state) {
    (void)state;
    uint64_t seed = 3;
    for (unsigned width = SN_MIN_WIDTH; width <= SN_MAX_WIDTH; width++) {
        assert_int_equal(sn_table_stored_size(width, 0), 0);
        for (uint64_t i = 0; i < 2000; i++) {
            uint64_t items = i < 1000 ? i : next_random(&seed) >> (8 + i % 48);
            assert_true(sn_table_stored_size(width, items + 1) >
                        sn_table_stored_size(width, items));
            /* A sector's block is sized on the strength of this. */
            uint64_t count = i < 1000 ? i : UINT64_C(1) << i % 31;
            assert_true(sn_list_memory_size(width - 8, count + 1) >=
                        sn_list_memory_size(width - 8, count));
        }
    }
    const uint64_t items = 50000000;
    assert_true(sn_table_stored_size(39, items) <= items * 155 / 80);
    assert_true(sn_table_stored_size(46, items) <= items * 225 / 80);
    assert_true(sn_table_memory_size(46, items) <=
                sn_table_stored_size(46, items) + items * 3 / 8 + (16 << 20));
    assert_true(sn_table_memory_size(46, 0) < 5000);
}

static void an_arena_stays_compact_as_its_blocks_grow_and_shrink(void **state) {
    (void)state;
    sn_arena arena = {0};
    /* A mapping that has passed 2 MiB without huge pages would never get them. */
    assert_int_equal(sn_arena_resize(&arena, 0, (2 << 20) - 4096), SEEN_OK);
    assert_int_equal(arena.mapped, 4 << 20);
    for (unsigned block = 0; block < SN_ARENA_BLOCKS; block++) {
        assert_int_equal(sn_arena_resize(&arena, block, 1 << 18), SEEN_OK);
    }
    size_t total = SN_ARENA_BLOCKS << 18;
    for (unsigned turn = 0; turn < 50 * SN_ARENA_BLOCKS; turn++) {
        unsigned block = sn_arena_next(&arena);
        size_t size = arena.sizes[block] + arena.sizes[block] / 40 / 64 * 64;
        total += size - arena.sizes[block];
        assert_int_equal(sn_arena_resize(&arena, block, size), SEEN_OK);
        unsigned last = arena.order[SN_ARENA_BLOCKS - 1];
        assert_true(arena.starts[last] + arena.sizes[last] <= total + 2 * size);
    }
    for (unsigned turn = 0; turn < 2 * SN_ARENA_BLOCKS; turn++) {
        assert_int_equal(sn_arena_resize(&arena, sn_arena_next(&arena), 64), SEEN_OK);
    }
    assert_true(arena.mapped < 3 << 20);
    sn_arena_free(&arena);
}

static seen_status use_every_function(sn_table *table) {
    uint64_t seed = 4;
    uint64_t keys[40];
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        keys[i] = next_random(&seed) >> 8;
    }
    seen_item bytes;
    uint64_t stored;
    uint64_t *listed = NULL;
    size_t count;
    seen_status status = sn_table_put(table, keys, COUNT_OF(keys) - 1, true);
    status = status != SEEN_OK ? status : sn_table_sector_bytes(table, 0, &bytes, &stored);
    for (unsigned sector = 1; sector < 30 && status == SEEN_OK; sector++) {
        status = sn_table_load_sector(table, sector, stored_form(table, 0));
    }
    status = status != SEEN_OK ? status : sn_table_put(table, keys, 1, false);
    status = status != SEEN_OK ? status : sn_table_list_sector(table, 0, &listed, &count);
    free(listed);
    return status;
}

static void any_failed_allocation_is_an_error(void **state) {
    (void)state;
    seen_status status = SEEN_ERR_MEMORY;
    long failing = 0;
    for (; status != SEEN_OK; failing++) {
        until_failure = failing;
        sn_table *table = sn_table_new(64);
        status = table != NULL ? use_every_function(table) : SEEN_ERR_MEMORY;
        assert_int_equal(status, until_failure < 0 ? SEEN_ERR_MEMORY : SEEN_OK);
        sn_table_free(table);
    }
    until_failure = -1;
    assert_true(failing > 40);
}

/* ---- The stored form ---- */

/* The test vector is that of docs/format.md. */
static const uint64_t vector_keys[] = {0xb501230000000000, 0xb5e9c10000000000, 0xb5e9c20000000000,
                                       0xb540000000000000, 0xb5ffff0000000000};
static const uint8_t vector[] = {0x05, 0x00, 0x00, 0x00, 0x09, 0x0e, 0x23, 0x01,
                                 0x00, 0x04, 0x27, 0xe1, 0xf4, 0xff, 0x01};

static void the_published_vector_holds(void **state) {
    (void)state;
    sn_table *table = sn_table_new(24);
    assert_int_equal(sn_table_put(table, vector_keys, COUNT_OF(vector_keys), true), SEEN_OK);
    seen_item bytes = stored_form(table, 0xb5);
    assert_int_equal(bytes.size, sizeof vector);
    assert_memory_equal(bytes.data, vector, sizeof vector);
    sn_table_free(table);
}

/* Loads the vector with `size` bytes, and with one byte replaced. */
static void assert_refused(size_t size, size_t at, uint8_t byte, const char *reason) {
    uint8_t damaged[sizeof vector + 1] = {0};
    memcpy(damaged, vector, sizeof vector);
    damaged[at] = byte;
    for (int portable = 0; portable < 2; portable++) {
        sn_table *table = portable ? sn_table_new_portable(24) : sn_table_new(24);
        uint64_t key = UINT64_C(7) << 56;
        assert_int_equal(sn_table_put(table, &key, 1, true), SEEN_OK);
        assert_int_equal(sn_table_load_sector(table, 7, (seen_item){damaged, size}),
                         SEEN_ERR_FORMAT);
        assert_non_null(strstr(seen_last_error(), "sector 7"));
        assert_non_null(strstr(seen_last_error(), reason));
        bool found;
        sn_table_find(table, &key, 1, &found);
        assert_true(found);
        sn_table_free(table);
    }
}

static void a_wrong_size_is_refused(void **state) {
    (void)state;
    for (size_t size = 1; size <= sizeof vector + 1; size++) {
        if (size != sizeof vector) {
            assert_refused(size, 0, vector[0], "bytes do not match");
        }
    }
}

static void a_wrong_count_is_refused(void **state) {
    (void)state;
    assert_refused(sizeof vector, 0, 6, "bytes do not match");
    assert_refused(sizeof vector, 3, 0xff, "bytes do not match");
    assert_refused(5, 0, 0, "bytes do not match");
}

static void too_many_or_too_few_high_bits_are_refused(void **state) {
    (void)state;
    assert_refused(sizeof vector, 4, 0x0b, "high bits");
    assert_refused(sizeof vector, 4, 0x01, "high bits");
}

static void a_high_part_out_of_range_is_refused(void **state) {
    (void)state;
    assert_refused(sizeof vector, 5, 0x16, "out of range");
    assert_refused(sizeof vector, 5, 0x86, "out of range");
}

static void spare_bits_that_are_set_are_refused(void **state) {
    (void)state;
    assert_refused(sizeof vector, 14, 0x03, "spare bits");
}

/* Every pair in turn, so that some pairs straddle the words in which the highs are read. */
static void values_that_fall_or_repeat_are_refused(void **state) {
    (void)state;
    uint64_t keys[200];
    uint8_t bytes[sizeof keys];
    sn_table *table = sn_table_new(40);
    for (size_t pair = 1; pair < COUNT_OF(keys); pair++) {
        for (uint64_t variant = 0; variant < 6; variant++) {
            uint64_t rise = variant / 2;
            for (uint64_t i = 0; i < COUNT_OF(keys); i++) {
                uint64_t high = i + variant % 2;
                keys[i] = (i == pair ? (high - 1) << 24 | rise : high << 24 | 1) << 24;
            }
            seen_item form = {bytes, encode(40, keys, COUNT_OF(keys), bytes)};
            assert_int_equal(sn_table_load_sector(table, 0, form),
                             rise > 1 ? SEEN_OK : SEEN_ERR_FORMAT);
            assert_non_null(strstr(seen_last_error(), "out of order"));
        }
    }
    sn_table_free(table);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_fastest_table_matches_a_plain_set),
        cmocka_unit_test(the_portable_table_matches_a_plain_set),
        cmocka_unit_test(a_large_table_is_whole_and_of_the_estimated_size),
        cmocka_unit_test(stored_forms_last_while_others_are_asked_for),
        cmocka_unit_test(a_list_never_outgrows_its_block),
        cmocka_unit_test(the_estimates_rise_with_each_item_and_meet_the_targets),
        cmocka_unit_test(an_arena_stays_compact_as_its_blocks_grow_and_shrink),
        cmocka_unit_test(any_failed_allocation_is_an_error),
        cmocka_unit_test(the_published_vector_holds),
        cmocka_unit_test(a_wrong_size_is_refused),
        cmocka_unit_test(a_wrong_count_is_refused),
        cmocka_unit_test(too_many_or_too_few_high_bits_are_refused),
        cmocka_unit_test(a_high_part_out_of_range_is_refused),
        cmocka_unit_test(spare_bits_that_are_set_are_refused),
        cmocka_unit_test(values_that_fall_or_repeat_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
