/* What store/log.h promises, for the store at any address. */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "set/stored/stored.h"
#include "store/log.h"
#include "support/filters.h"

static sn_place place;
static sn_location location;
static sn_stored *stored;
static sn_store *store;
static const sn_log_ops *ops;
static sn_log_page page;

static int create_store(void **state) {
    (void)state;
    seen_options options = creation_options(1000, EXACT);
    options.flags |= SEEN_MIRRORED;
    options.timeout_ms = 20000;
    memset(&place, 0, sizeof place);
    assert_ok(sn_place_init(&place, test_address, &options));
    assert_ok(sn_locate(&place, NULL, 0, &location));
    assert_ok(sn_stored_open(&location, &options, &stored));
    store = stored->store;
    ops = store->ops->log;
    return 0;
}

static int drop_store(void **state) {
    sn_log_page_free(&page);
    sn_stored_close(stored);
    sn_location_free(&location);
    sn_place_free(&place);
    return drop_filter(state);
}

#define store_test(test) cmocka_unit_test_setup_teardown(test, create_store, drop_store)

/* ---- The log and the manifest ---- */

static seen_item item(const char *text) {
    return (seen_item){text, strlen(text)};
}

static void begin(uint64_t number, const char *record, const char *state, bool replace) {
    assert_ok(ops->begin(store, &(sn_log_start){number, item(record), item(state)}, replace));
}

/* Reads into `page`, and returns the server that answered. */
static sn_log_server read_log(uint64_t from, uint32_t most) {
    sn_log_round_trip round_trip = {.from = from, .most = most, .page = &page};
    assert_ok(ops->round_trip(store, &round_trip));
    assert_int_equal(round_trip.outcome, SN_NOT_APPENDED);
    return round_trip.answered_by;
}

static sn_log_round_trip appending(const char *record) {
    return (sn_log_round_trip){.record = (const uint8_t *)record,
                               .record_size = strlen(record),
                               .server = read_log(1, 0),
                               .page = &page,
                               .confirm = true};
}

static uint64_t append(const char *record) {
    sn_log_round_trip round_trip = appending(record);
    assert_ok(ops->round_trip(store, &round_trip));
    assert_int_equal(round_trip.outcome, SN_APPENDED);
    assert_int_equal(page.count, 0);
    return round_trip.number;
}

/* The page as text, such as "1=a 2=b ". */
static const char *page_text(void) {
    static char text[200];
    size_t size = 0;
    text[0] = '\0';
    for (const sn_log_entry *entry = page.entries; entry != page.entries + page.count; entry++) {
        size += (size_t)snprintf(text + size, sizeof text - size, "%" PRIu64 "=%.*s ",
                                 entry->number, (int)entry->size, page.bytes + entry->offset);
        assert_true(size < sizeof text);
    }
    return text;
}

static const char *log_text(uint64_t from, uint32_t most) {
    read_log(from, most);
    return page_text();
}

static const char *states_text(bool newest, uint32_t most) {
    assert_ok(ops->read_states(store, newest, most, &page));
    return page_text();
}

static void a_missing_log_is_empty_and_takes_no_record(void **state) {
    (void)state;
    sn_log_round_trip round_trip = appending("a");
    assert_status(ops->round_trip(store, &round_trip), SEEN_ERR_LOST);
    assert_int_equal(round_trip.outcome, SN_NOT_APPENDED);
    assert_string_equal(log_text(1, 10), "");
    assert_string_equal(states_text(false, 10), "");
    assert_string_equal(states_text(true, 1), "");
}

static void a_log_is_begun_once_unless_it_is_replaced(void **state) {
    (void)state;
    begin(5, "a", "A", false);
    begin(5, "b", "B", false);
    begin(9, "c", "C", false);
    assert_int_equal(append("d"), 6);
    assert_string_equal(log_text(1, 10), "5=a 6=d ");
    assert_string_equal(states_text(false, 10), "5=A ");
    begin(2, "e", "E", true);
    assert_int_equal(append("f"), 3);
    assert_string_equal(log_text(1, 10), "2=e 3=f ");
    assert_string_equal(states_text(false, 10), "2=E ");
}

static void a_round_trip_appends_and_then_reads(void **state) {
    (void)state;
    begin(1, "a", "A", false);
    append("b");
    assert_ok(store->ops->raise_mark(store, SN_LOG_BEGUN, 1));
    sn_log_round_trip round_trip = appending("c");
    round_trip.from = 2;
    round_trip.most = 10;
    round_trip.has_marks = true;
    assert_ok(ops->round_trip(store, &round_trip));
    assert_int_equal(round_trip.outcome, SN_APPENDED);
    assert_int_equal(round_trip.number, 3);
    assert_false(round_trip.server_changed);
    assert_int_equal(round_trip.marks.at[SN_LOG_BEGUN], 1);
    assert_string_equal(page_text(), "2=b 3=c ");
    assert_string_equal(log_text(1, 2), "1=a 2=b ");
    assert_string_equal(log_text(4, 2), "");
}

static void the_manifest_takes_only_later_states(void **state) {
    (void)state;
    begin(1, "a", "A", false);
    sn_log_server server = read_log(1, 1);
    assert_ok(ops->add_state(store, server, 4, item("B")));
    assert_ok(ops->add_state(store, server, 4, item("C")));
    assert_ok(ops->add_state(store, server, 3, item("D")));
    assert_ok(ops->add_state(store, server, 7, item("E")));
    assert_string_equal(states_text(false, 10), "1=A 4=B 7=E ");
    assert_string_equal(states_text(false, 2), "1=A 4=B ");
    assert_string_equal(states_text(true, 10), "7=E ");
}

static void trimming_deletes_what_is_below_a_number(void **state) {
    (void)state;
    begin(1, "a", "A", false);
    append("b");
    append("c");
    sn_log_server server = read_log(1, 1);
    assert_ok(ops->add_state(store, server, 2, item("B")));
    assert_ok(ops->trim(store, server, 2));
    assert_int_equal(append("d"), 4);
    assert_string_equal(log_text(1, 10), "2=b 3=c 4=d ");
    assert_string_equal(states_text(false, 10), "2=B ");
}

enum {
    THREADS = 4,
    APPENDS = 50
};

/* Appends the address of its array APPENDS times, and stores there the entries' numbers. */
static void *append_many(void *argument) {
    uint64_t *numbers = argument;
    sn_log_page own_page = {0};
    sn_log_server server = {0};
    for (size_t count = 0; count < APPENDS;) {
        sn_log_round_trip round_trip = {.record = (const uint8_t *)&argument,
                                        .record_size = sizeof argument,
                                        .server = server,
                                        .page = &own_page};
        if (ops->round_trip(store, &round_trip) != SEEN_OK) {
            break;
        }
        server = round_trip.answered_by;
        if (round_trip.outcome == SN_APPENDED) {
            numbers[count++] = round_trip.number;
        }
    }
    return NULL;
}

static void threads_get_consecutive_numbers(void **state) {
    (void)state;
    begin(1, "a", "A", false);
    uint64_t numbers[THREADS][APPENDS] = {0};
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, append_many, numbers[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    read_log(2, 1000);
    assert_int_equal(page.count, THREADS * APPENDS);
    for (size_t i = 0; i < THREADS; i++) {
        const void *record = numbers[i];
        for (size_t j = 0; j < APPENDS; j++) {
            assert_in_range(numbers[i][j], 2, page.count + 1);
            const sn_log_entry *entry = &page.entries[numbers[i][j] - 2];
            assert_int_equal(entry->number, numbers[i][j]);
            assert_memory_equal(page.bytes + entry->offset, &record, sizeof record);
        }
    }
}

/* ---- Sectors ---- */

/* The bytes follow from the checksum. The caller frees them. */
static sn_sector random_sector(uint32_t index, sn_version version, uint64_t size) {
    static uint64_t seed = 1;
    sn_sector sector = {index, version, size, next_random(&seed), malloc(size), false};
    uint64_t random = sector.checksum;
    for (size_t i = 0; i < size; i++) {
        sector.bytes[i] = (uint8_t)next_random(&random);
    }
    return sector;
}

/* Returns whether the store took the version. */
static bool write_version(uint32_t term, uint64_t entry) {
    sn_sector sector = random_sector(7, (sn_version){term, entry}, 40000);
    assert_ok(ops->write_sectors(store, &sector, 1));
    free(sector.bytes);
    return sector.done;
}

static sn_sector find_version(sn_version at_most) {
    sn_sector sector = {.index = 7, .version = at_most, .done = true};
    assert_ok(ops->find_sectors(store, &sector, 1, false));
    return sector;
}

static void sectors_of_any_size_come_back_whole(void **state) {
    (void)state;
    static const uint64_t sizes[] = {1, 3960, 3961, 65472, 69432, 69433, 200376, 200377, 5000000};
    sn_sector *written = calloc(SN_SECTORS, sizeof *written);
    sn_sector *found = calloc(SN_SECTORS, sizeof *found);
    for (uint32_t i = 0; i < SN_SECTORS; i++) {
        sn_version version = {i % 3, 1 + ((uint64_t)i << 30)};
        written[i] = random_sector(i, version, i < COUNT_OF(sizes) ? sizes[i] : i);
        found[i] = (sn_sector){.index = i, .version = SN_NEWEST_VERSION};
    }
    assert_ok(ops->write_sectors(store, written, SN_SECTORS));
    assert_ok(ops->find_sectors(store, found, SN_SECTORS, true));
    for (size_t i = 0; i < SN_SECTORS; i++) {
        assert_true(written[i].done && found[i].done);
        assert_int_equal(found[i].version.term, written[i].version.term);
        assert_int_equal(found[i].version.entry, written[i].version.entry);
        assert_int_equal(found[i].size, written[i].size);
        assert_int_equal(found[i].checksum, written[i].checksum);
        found[i].bytes = malloc(found[i].size);
    }
    assert_ok(ops->read_sectors(store, found, SN_SECTORS));
    for (size_t i = 0; i < SN_SECTORS; i++) {
        assert_true(found[i].done);
        assert_memory_equal(found[i].bytes, written[i].bytes, found[i].size);
        free(found[i].bytes);
        free(written[i].bytes);
    }
    free(found);
    free(written);
}

static void only_a_newer_version_is_written(void **state) {
    (void)state;
    assert_false(find_version(SN_NEWEST_VERSION).done);
    assert_true(write_version(1, 20));
    uint64_t checksum = find_version(SN_NEWEST_VERSION).checksum;
    assert_false(write_version(1, 20));
    assert_false(write_version(1, 19));
    assert_false(write_version(0, 21));
    assert_int_equal(find_version(SN_NEWEST_VERSION).checksum, checksum);
    assert_false(find_version((sn_version){1, 19}).done);
    assert_true(find_version((sn_version){1, 20}).done);
    assert_true(write_version(2, 3));
    assert_int_equal(find_version(SN_NEWEST_VERSION).version.entry, 3);
}

static void a_deleted_version_is_neither_found_nor_read(void **state) {
    (void)state;
    assert_true(write_version(1, 20));
    sn_sector old = find_version(SN_NEWEST_VERSION);
    assert_true(write_version(1, 30));
    sn_sector fresh = find_version(SN_NEWEST_VERSION);
    assert_ok(ops->delete_older(store, &fresh, 1));
    assert_false(find_version(old.version).done);
    old.bytes = fresh.bytes = malloc(old.size);
    assert_ok(ops->read_sectors(store, &old, 1));
    assert_ok(ops->read_sectors(store, &fresh, 1));
    assert_false(old.done);
    assert_true(fresh.done);
    free(old.bytes);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    const struct CMUnitTest tests[] = {
        store_test(a_missing_log_is_empty_and_takes_no_record),
        store_test(a_log_is_begun_once_unless_it_is_replaced),
        store_test(a_round_trip_appends_and_then_reads),
        store_test(the_manifest_takes_only_later_states),
        store_test(trimming_deletes_what_is_below_a_number),
        store_test(threads_get_consecutive_numbers),
        store_test(sectors_of_any_size_come_back_whole),
        store_test(only_a_newer_version_is_written),
        store_test(a_deleted_version_is_neither_found_nor_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
