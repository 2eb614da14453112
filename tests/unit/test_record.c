/* Tests the records of a mirrored filter's log: their bytes, and what each does to the state. The
 * test vectors are those of docs/format.md. */
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "core/hash.h"
#include "set/mirror/contents.h"

enum {
    WIDTH = 40,
    LIMIT = 3
};

static const uint64_t keys[] = {0x0123456789abcdef, 0x01fedcba98765432, 0xff00000000000001, 4};
static uint64_t read_keys[SN_RECORD_KEYS];
static uint8_t bytes[SN_MAX_RECORD_SIZE + 8];
static sn_log_state state;

/* Stores the record and reads it back as the next entry. Its tag is the entry's number, and unless
 * it has a term it gets the state's. Returns whether it has counted. */
static bool append(sn_log_record record) {
    record.term = record.term != 0 ? record.term : state.at.term;
    record.tag = record.tag != 0 ? record.tag : state.at.entry + 1;
    size_t size = sn_record_encode(&record, bytes);
    assert_true(sn_record_decode(bytes, size, read_keys, &record));
    sn_log_state expected = state;
    bool counts = !sn_record_is_void(&state, &record);
    sn_state_advance(&state, &record, size);
    expected.at.entry++;
    expected.at.offset += size + 16;
    expected.tag = record.tag;
    assert_int_equal(state.at.entry, expected.at.entry);
    assert_int_equal(state.at.offset, expected.at.offset);
    if (!counts) {
        assert_memory_equal(&state, &expected, sizeof state);
    }
    return counts;
}

static sn_log_record table_of(uint64_t generation, uint64_t limit) {
    return (sn_log_record){
        .kind = SN_RECORD_TABLE, .generation = generation, .width = WIDTH, .limit = limit};
}

static sn_log_record with_keys(sn_record_kind kind, uint64_t width, size_t count) {
    return (sn_log_record){
        .kind = kind, .table_id = 2, .width = width, .keys = keys, .count = count};
}

/* Each test starts in term 1, at entry 2, with an open table whose id is 2. */
static int begin(void **unused) {
    (void)unused;
    state = (sn_log_state){.at.entry = 1, .tag = 1};
    return !append(table_of(0, LIMIT));
}

static const sn_table_info *table(size_t index) {
    assert_true(index < state.tables.count);
    return &state.tables.each[index];
}

/* ---- What each record does ---- */

static void an_add_counts_only_if_all_its_keys_fit_the_open_table(void **unused) {
    (void)unused;
    assert_true(append(with_keys(SN_RECORD_ADD, WIDTH, 2)));
    assert_false(append(with_keys(SN_RECORD_ADD, WIDTH, 2)));
    assert_false(append(with_keys(SN_RECORD_ADD, WIDTH + 1, 1)));
    assert_true(append(with_keys(SN_RECORD_ADD, WIDTH, 1)));
    assert_int_equal(table(0)->items, LIMIT);
    assert_int_equal(state.at.term, 1);
}

static void a_merge_ignores_the_limit_but_needs_its_table(void **unused) {
    (void)unused;
    assert_true(append(with_keys(SN_RECORD_MERGE, WIDTH, 4)));
    assert_int_equal(table(0)->items, 4);
    assert_false(append(with_keys(SN_RECORD_ADD, WIDTH, 1)));
    assert_false(append(with_keys(SN_RECORD_MERGE, WIDTH + 1, 1)));
    assert_false(append((sn_log_record){.kind = SN_RECORD_MERGE, .table_id = 9, .width = WIDTH}));
}

static void a_record_of_an_earlier_term_is_void(void **unused) {
    static const sn_log_record beginnings[] = {
        {.kind = SN_RECORD_FENCE},
        {.kind = SN_RECORD_LIMIT, .table_id = 2, .limit = 9},
        {.kind = SN_RECORD_RECOUNT, .table_id = 2, .shortfall = 1},
        {.kind = SN_RECORD_TABLE, .width = WIDTH, .limit = 9},
        {.kind = SN_RECORD_CLEAR}};
    for (size_t i = 0; i < COUNT_OF(beginnings); i++) {
        (void)begin(unused);
        assert_true(append(beginnings[i]));
        assert_int_equal(state.at.term, 2);
        for (sn_record_kind kind = SN_RECORD_ADD; kind <= SN_RECORD_RECOUNT; kind++) {
            sn_log_record late = with_keys(kind, kind == SN_RECORD_FORGET ? 64 : WIDTH, 1);
            late.term = 1;
            assert_false(append(late));
        }
    }
}

static void a_guarded_record_is_void_after_a_forget(void **unused) {
    (void)unused;
    sn_log_record merge = with_keys(SN_RECORD_MERGE, WIDTH, 1);
    sn_log_record forget = with_keys(SN_RECORD_FORGET, 64, 1);
    merge.guard = forget.guard = sn_guard(&state);
    forget.time = 77;
    assert_true(append(merge));
    assert_false(append(with_keys(SN_RECORD_FORGET, WIDTH, 1)));
    assert_true(append(forget));
    assert_memory_equal(&state.last_removal, (&(sn_removal){5, 5, 77}), sizeof(sn_removal));
    assert_int_equal(table(0)->items, 1); /* only the forget's writer knows what it has removed */
    assert_false(append(merge));
    assert_false(append(forget));
}

static void a_clear_drops_every_table(void **unused) {
    (void)unused;
    assert_true(append((sn_log_record){.kind = SN_RECORD_CLEAR, .time = 77}));
    assert_int_equal(state.tables.count, 0);
    assert_int_equal(state.dropped_at, 3);
    assert_memory_equal(&state.last_removal, (&(sn_removal){3, 3, 77}), sizeof(sn_removal));
    assert_false(append(with_keys(SN_RECORD_ADD, WIDTH, 1)));
}

static void the_open_table_stays_the_last_and_expired_tables_go(void **unused) {
    (void)unused;
    assert_true(append(table_of(1, 0)));
    assert_int_equal(table(0)->id, 3);
    assert_int_equal(sn_open_table(&state.tables)->id, 2);
    assert_true(append(table_of(2, 9)));
    assert_int_equal(table(1)->limit, 0);
    assert_int_equal(sn_open_table(&state.tables)->id, 4);
    assert_int_equal(state.dropped_at, 0);
    sn_log_record next = table_of(3, 9);
    next.first_live = 2;
    assert_true(append(next));
    assert_int_equal(state.tables.count, 2);
    assert_int_equal(table(0)->id, 4);
    assert_int_equal(state.dropped_at, 5);
}

static void a_table_needs_a_new_id_and_a_free_place(void **unused) {
    (void)unused;
    sn_log_record next = table_of(0, 9);
    next.tag = 2;
    assert_false(append(next));
    while (state.tables.count < SN_MAX_TABLES) {
        assert_true(append(table_of(0, 9)));
    }
    next = table_of(1, 9);
    assert_false(append(next));
    next.first_live = 1;
    assert_true(append(next));
    assert_int_equal(state.tables.count, 1);
}

static void only_the_open_table_can_get_another_limit(void **unused) {
    (void)unused;
    sn_log_record limit = {.kind = SN_RECORD_LIMIT, .table_id = 2};
    for (limit.limit = 9; limit.limit != UINT64_MAX; limit.limit--) {
        assert_true(append(limit));
        assert_int_equal(table(0)->limit, limit.limit);
    }
    assert_false(append(limit));
}

static void a_count_falls_by_a_surplus_and_rises_by_a_shortfall(void **unused) {
    (void)unused;
    sn_log_record count = {.kind = SN_RECORD_COUNT, .table_id = 2, .surplus = 4};
    sn_log_record recount = {.kind = SN_RECORD_RECOUNT, .table_id = 2, .shortfall = 7};
    assert_true(append(recount));
    assert_true(append(count));
    assert_int_equal(table(0)->items, 3);
    assert_true(append(count));
    assert_int_equal(table(0)->items, 0);
    count.table_id = recount.table_id = 9;
    assert_false(append(count));
    assert_false(append(recount));
}

static void changes_of_the_base_and_repairs_are_counted(void **unused) {
    (void)unused;
    assert_true(append((sn_log_record){.kind = SN_RECORD_BASE}));
    assert_true(append((sn_log_record){.kind = SN_RECORD_BASE}));
    assert_true(append((sn_log_record){.kind = SN_RECORD_REPAIR}));
    assert_int_equal(state.base_changes, 2);
    assert_int_equal(state.repairs, 1);
}

static void the_first_worker_gets_a_turn_and_a_version_never_goes_back(void **unused) {
    (void)unused;
    sn_log_record turn = {.kind = SN_RECORD_TURN, .time = 77, .wait_ms = 5};
    assert_true(append(turn));
    assert_false(append(turn));
    assert_true(state.turn_is_taken && state.turn_time == 77 && state.turn_wait_ms == 5);
    sn_log_record saved = {.kind = SN_RECORD_SAVED, .time = 88, .saved = {1, 3, 50}};
    assert_true(append(saved));
    assert_true(!state.turn_is_taken && state.turn_time == 88 && state.turn_wait_ms == 0);
    assert_int_equal(sn_oldest_group(&state), 1);
    saved.saved.entry = 2;
    assert_true(append(saved));
    assert_memory_equal(&state.saved[0], (&(sn_position){1, 3, 50}), sizeof(sn_position));
}

/* ---- Bytes that are not valid ---- */

static bool decodes(size_t size) {
    return sn_record_decode(bytes, size, read_keys, &(sn_log_record){0});
}

static void a_record_of_the_wrong_size_does_not_decode(void **unused) {
    (void)unused;
    for (sn_record_kind kind = SN_RECORD_ADD; kind <= SN_RECORD_RECOUNT; kind++) {
        sn_log_record record = with_keys(kind, WIDTH, 0);
        size_t size = sn_record_encode(&record, bytes);
        for (size_t other = 0; other < size + WIDTH / 8; other++) {
            assert_int_equal(decodes(other), other == size);
        }
    }
    sn_log_record add = with_keys(SN_RECORD_ADD, 64, 0);
    size_t size = sn_record_encode(&add, bytes) + (size_t)8 * SN_RECORD_KEYS;
    assert_true(decodes(size));
    assert_false(decodes(size + 8));
}

static void a_record_with_a_number_out_of_range_does_not_decode(void **unused) {
    (void)unused;
    static const sn_log_record invalid[] = {{.kind = SN_RECORD_ADD, .width = SN_MIN_WIDTH - 1},
                                            {.kind = SN_RECORD_ADD, .width = SN_MAX_WIDTH + 1},
                                            {.kind = SN_RECORD_TABLE, .width = SN_MIN_WIDTH - 1},
                                            {.kind = SN_RECORD_TABLE, .width = SN_MAX_WIDTH + 1},
                                            {.kind = SN_RECORD_SAVED, .group = SN_GROUPS}};
    for (size_t i = 0; i < COUNT_OF(invalid); i++) {
        assert_false(decodes(sn_record_encode(&invalid[i], bytes)));
    }
    size_t size = sn_record_encode(&(sn_log_record){.kind = SN_RECORD_FENCE}, bytes);
    bytes[0] = 0;
    assert_false(decodes(size));
    bytes[0] = SN_RECORD_RECOUNT + 1;
    assert_false(decodes(size));
}

static bool comes_back(const sn_log_state *original) {
    sn_log_state decoded = {0};
    return sn_state_decode(bytes, sn_state_encode(original, bytes), &decoded) &&
           memcmp(&decoded, original, sizeof decoded) == 0;
}

static void a_damaged_or_impossible_state_does_not_decode(void **unused) {
    (void)unused;
    assert_true(append(table_of(1, 9)));
    assert_true(comes_back(&state));
    sn_log_state other;
    size_t size = sn_state_encode(&state, bytes);
    for (size_t at = 0; at < size; at++) {
        assert_false(sn_state_decode(bytes, at, &other));
        bytes[at] ^= 1;
        assert_false(sn_state_decode(bytes, size, &other));
        bytes[at] ^= 1;
    }
    const struct {
        uint64_t *field;
        uint64_t value;
    } impossible[] = {{&other.at.term, UINT64_C(1) << 32},
                      {&other.tables.each[0].width, SN_MAX_WIDTH + 1},
                      {&other.tables.each[0].limit, 1},
                      {&other.tables.each[0].id, table(1)->id}};
    for (size_t i = 0; i < COUNT_OF(impossible); i++) {
        other = state;
        *impossible[i].field = impossible[i].value;
        assert_false(comes_back(&other));
    }
}

/* ---- Test vectors ---- */

static void assert_hex(const uint8_t *actual, size_t size, const char *expected) {
    char text[512] = "";
    for (size_t i = 0; i < size; i++) {
        (void)snprintf(text + 2 * i, 3, "%02x", actual[i]);
    }
    assert_string_equal(text, expected);
}

static void an_add_record_has_the_documented_bytes(void **unused) {
    (void)unused;
    assert_true(append(with_keys(SN_RECORD_ADD, WIDTH, 3)));
    assert_hex(bytes, 29,
               "01"
               "00000001"
               "0000000000000003"
               "28"
               "0123456789"
               "01fedcba98"
               "ff00000000");
    assert_int_equal(read_keys[1], 0x01fedcba98000000);
}

static void a_state_has_the_documented_bytes(void **unused) {
    static const uint8_t zeros[8 * (10 + 3 * SN_GROUPS)];
    (void)unused;
    assert_true(append(with_keys(SN_RECORD_ADD, WIDTH, 3)));
    assert_int_equal(sn_state_encode(&state, bytes), 32 + sizeof zeros + 48);
    assert_hex(bytes, 32,
               "0000000000000001"
               "0000000000000003"
               "000000000000006a"
               "0000000000000003");
    assert_memory_equal(bytes + 32, zeros, sizeof zeros);
    assert_hex(bytes + 32 + sizeof zeros, 48,
               "0000000000000002"
               "0000000000000000"
               "0000000000000028"
               "0000000000000003"
               "0000000000000003"
               "37822fd36159c0ed");
}

static void a_sector_has_the_documented_bytes_and_loads_only_as_itself(void **unused) {
    (void)unused;
    sn_contents *contents;
    assert_int_equal(sn_contents_new(&state, &contents), SEEN_OK);
    sn_log_record add = with_keys(SN_RECORD_ADD, WIDTH, 3);
    assert_int_equal(sn_contents_apply(contents, &state, &add), SEEN_OK);
    assert_int_equal(sn_contents_load(contents, 1, (seen_item){0}, NULL), SEEN_OK);
    sn_sector sector = {.index = 1};
    assert_int_equal(sn_contents_encode(contents, NULL, &sector), SEEN_OK);
    assert_hex(sector.bytes, sector.size,
               "01"
               "0000000000000002"
               "0000000000000000"
               "28"
               "000000000000000d"
               "02000000"
               "05"
               "896745234c5d6e3f");

    sn_contents_unload(contents, 1);
    seen_item whole = {sector.bytes, sector.size};
    assert_int_equal(sn_contents_load(contents, 2, whole, NULL), SEEN_ERR_FORMAT);
    for (size_t size = 2; size < sector.size; size++) {
        assert_int_equal(sn_contents_load(contents, 1, (seen_item){sector.bytes, size}, NULL),
                         SEEN_ERR_FORMAT);
    }
    assert_int_equal(contents->loaded_count, 0);
    assert_int_equal(sn_contents_load(contents, 1, whole, NULL), SEEN_OK);
    bool found[3];
    sn_contents_find(contents, 0, keys, 3, found);
    assert_true(found[0] && found[1] && !found[2]);
    free(sector.bytes);
    sn_contents_free(contents);
}

#define TEST(name) cmocka_unit_test_setup(name, begin)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(an_add_counts_only_if_all_its_keys_fit_the_open_table),
        TEST(a_merge_ignores_the_limit_but_needs_its_table),
        TEST(a_record_of_an_earlier_term_is_void),
        TEST(a_guarded_record_is_void_after_a_forget),
        TEST(a_clear_drops_every_table),
        TEST(the_open_table_stays_the_last_and_expired_tables_go),
        TEST(a_table_needs_a_new_id_and_a_free_place),
        TEST(only_the_open_table_can_get_another_limit),
        TEST(a_count_falls_by_a_surplus_and_rises_by_a_shortfall),
        TEST(changes_of_the_base_and_repairs_are_counted),
        TEST(the_first_worker_gets_a_turn_and_a_version_never_goes_back),
        TEST(a_record_of_the_wrong_size_does_not_decode),
        TEST(a_record_with_a_number_out_of_range_does_not_decode),
        TEST(a_damaged_or_impossible_state_does_not_decode),
        TEST(an_add_record_has_the_documented_bytes),
        TEST(a_state_has_the_documented_bytes),
        TEST(a_sector_has_the_documented_bytes_and_loads_only_as_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
