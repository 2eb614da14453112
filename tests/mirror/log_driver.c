/* Lets test_log_store.py call the operations of store/log.h one at a time, so that it can harm the
 * server in between. Usage: log_driver ADDRESS WAIT_REPLICAS
 *
 * Each line of input is a verb with up to three numbers. Each line of output has a status, the
 * verb's results and the error's message, with a tab between each. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "set/stored/stored.h"
#include "store/log.h"
#include "support/filters.h"
#include "util/error.h"

static sn_store *store;
static sn_log_server server; /* that answered the last round trip */
static char results[200];

/* Gives the outcome, the record's number, whether the server changed, and the entries read. */
static seen_status make_round_trip(bool appends, uint32_t most, bool has_marks) {
    sn_log_page page = {0};
    sn_log_round_trip round_trip = {.record = appends ? (const uint8_t *)"record" : NULL,
                                    .record_size = 6,
                                    .server = server,
                                    .most = most,
                                    .page = &page,
                                    .confirm = true,
                                    .has_marks = has_marks};
    seen_status status = store->ops->log->round_trip(store, &round_trip);
    if (status == SEEN_OK) {
        server = round_trip.answered_by;
    }
    (void)snprintf(results, sizeof results, "%d %" PRIu64 " %d %zu", (int)round_trip.outcome,
                   round_trip.outcome == SN_APPENDED ? round_trip.number : 0,
                   round_trip.server_changed, page.count);
    sn_log_page_free(&page);
    return status;
}

/* Each byte is the low byte of the version's entry. Gives `done`. */
static seen_status write_sector(sn_sector sector) {
    sector.bytes = memset(test_malloc(sector.size), (uint8_t)sector.version.entry, sector.size);
    seen_status status = store->ops->log->write_sectors(store, &sector, 1);
    (void)snprintf(results, sizeof results, "%d", sector.done);
    test_free(sector.bytes);
    return status;
}

/* Gives the entry of the newest version, or 0, and whether its bytes came back whole. */
static seen_status load_sector(uint32_t index) {
    sn_sector sector = {.index = index, .version = SN_NEWEST_VERSION};
    seen_status status = store->ops->log->find_sectors(store, &sector, 1, false);
    uint64_t entry = sector.done ? sector.version.entry : 0;
    if (status == SEEN_OK && sector.done) {
        sector.bytes = test_calloc(sector.size, 1);
        status = store->ops->log->read_sectors(store, &sector, 1);
        for (size_t i = 0; i < sector.size; i++) {
            sector.done &= sector.bytes[i] == (uint8_t)entry;
        }
        test_free(sector.bytes);
    }
    (void)snprintf(results, sizeof results, "%" PRIu64 " %d", entry, sector.done);
    return status;
}

/* Moves on to a copy of the filter, which is staged beside it. */
static seen_status stage_copy(void) {
    sn_root root;
    SN_TRY(store->ops->open(store, &root));
    root.id++;
    return store->ops->create(store, &root, true);
}

static seen_status obey(const char *verb, const uint64_t numbers[3]) {
    const sn_log_ops *ops = store->ops->log;
    seen_item value = {"value", 5};
    sn_sector sector = {(uint32_t)numbers[0], {1, numbers[1]}, .size = numbers[2]};
    if (strcmp(verb, "begin") == 0) {
        return ops->begin(store, &(sn_log_start){1, value, value}, false);
    }
    if (strcmp(verb, "append") == 0 || strcmp(verb, "read") == 0) {
        return make_round_trip(verb[0] == 'a', (uint32_t)numbers[0], numbers[1] != 0);
    }
    if (strcmp(verb, "add_state") == 0) {
        return ops->add_state(store, server, numbers[0], value);
    }
    if (strcmp(verb, "trim") == 0) {
        return ops->trim(store, server, numbers[0]);
    }
    if (strcmp(verb, "write") == 0) {
        return write_sector(sector);
    }
    if (strcmp(verb, "load") == 0) {
        return load_sector(sector.index);
    }
    if (strcmp(verb, "stage") == 0) {
        return stage_copy();
    }
    if (strcmp(verb, "destroy") == 0) {
        return store->ops->destroy(store);
    }
    assert_string_equal(verb, "delete_older");
    return ops->delete_older(store, &sector, 1);
}

int main(int argc, char **argv) {
    static sn_place place;
    sn_location location;
    sn_stored *stored;
    assert_int_equal(argc, 3);
    seen_options options = creation_options(1000, EXACT);
    options.flags |= SEEN_MIRRORED;
    options.timeout_ms = 5000;
    options.wait_replicas = (uint32_t)strtoul(argv[2], NULL, 10);
    assert_ok(sn_place_init(&place, argv[1], &options));
    assert_ok(sn_locate(&place, NULL, 0, &location));
    assert_ok(sn_stored_open(&location, &options, &stored));
    store = stored->store;
    for (char line[100]; fgets(line, sizeof line, stdin) != NULL;) {
        char *rest = line + strcspn(line, " \n");
        *rest++ = '\0';
        uint64_t numbers[3];
        for (size_t i = 0; i < COUNT_OF(numbers); i++) {
            numbers[i] = strtoull(rest, &rest, 10);
        }
        results[0] = '\0';
        seen_status status = obey(line, numbers);
        printf("%d\t%s\t%s\n", (int)status, results, status != SEEN_OK ? seen_last_error() : "");
        (void)fflush(stdout);
    }
    sn_stored_close(stored);
    sn_location_free(&location);
    sn_place_free(&place);
    return 0;
}
