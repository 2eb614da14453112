/* Filters that share a place. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/handles.h"
#include "client/pool.h"
#include "place/scan.h"
#include "support/children.h"
#include "support/filters.h"

enum {
    THREADS = 6,
    NAME_SIZE = 64
};

static seen_place *place;
static seen_place_info about = {.size = sizeof about};

/* On a shared server, every key must carry the test's own name. */
static size_t name_of(size_t number, char name[NAME_SIZE]) {
    const char *own = strrchr(test_address, '#');
    return (size_t)snprintf(name, NAME_SIZE, "%s {%zu}/", own != NULL ? own + 1 : "..", number);
}

static seen_filter *create_in(seen_place *where, size_t number) {
    char name[NAME_SIZE];
    seen_options options = creation_options(1000, EXACT);
    seen_filter *filter = NULL;
    (void)seen_open_in(where, name, name_of(number, name), &options, &filter);
    return filter;
}

static void drop_in(size_t number) {
    char name[NAME_SIZE];
    assert_ok(seen_drop_in(place, name, name_of(number, name)));
    assert_status(seen_drop_in(place, name, name_of(number, name)), SEEN_ERR_NOT_FOUND);
}

static void *use_own_filter(void *number) {
    seen_filter *filter = create_in(place, *(size_t *)number);
    seen_answer answers[100];
    bool all_new = filter != NULL && ask_range(seen_add, filter, 0, 100, answers) == SEEN_OK &&
                   memchr(answers, SEEN_OLD, sizeof answers) == NULL;
    seen_close(filter);
    return all_new ? number : NULL;
}

static void threads_keep_their_filters_apart(void **state) {
    (void)state;
    pthread_t threads[THREADS];
    size_t numbers[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        numbers[i] = i;
        assert_int_equal(pthread_create(&threads[i], NULL, use_own_filter, &numbers[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        void *result;
        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_non_null(result);
        drop_in(i);
    }
}

static void a_filter_and_its_fallback_outlive_their_place(void **state) {
    (void)state;
    seen_filter *old = create_filter("old.seen", 1000, EXACT);
    assert_int_equal(count_new(seen_add, old, 0, 10), 10);
    seen_close(old);
    seen_place *brief;
    seen_filter *fallback;
    seen_options options = {.size = sizeof options, .fallback = "old.seen"};
    assert_ok(seen_connect(test_address, &options, &brief));
    assert_ok(seen_open_fallback(brief, NULL, 0, &fallback));
    seen_filter *filter = create_in(brief, 0);
    seen_disconnect(brief);
    assert_int_equal(count_new(seen_add, filter, 0, 30), 20);
    seen_close(filter);
    assert_int_equal(count_new(seen_check, fallback, 0, 30), 20);
    assert_status(seen_add_one(fallback, "x", 1, &(seen_answer){0}), SEEN_ERR_ARGUMENT);
    seen_close(fallback);
    drop_in(0);

    assert_ok(seen_open_fallback(place, NULL, 0, &fallback));
    assert_null(fallback);
}

static void promoting_needs_a_fallback_and_the_right_to_write(void **state) {
    (void)state;
    seen_place *none;
    seen_options options = {.size = sizeof options, .flags = SEEN_PROMOTE};
    assert_status(seen_connect(test_address, &options, &none), SEEN_ERR_ARGUMENT);
    options.fallback = "old.seen";
    options.flags |= SEEN_READ_ONLY;
    assert_status(seen_connect(test_address, &options, &none), SEEN_ERR_ARGUMENT);
}

static int open_in_child(void *unused) {
    (void)unused;
    return create_in(place, 0) != NULL || strstr(seen_last_error(), "fork") == NULL;
}

static void bad_names_and_children_are_refused(void **state) {
    (void)state;
    char name[300];
    memset(name, 'x', sizeof name);
    seen_filter *filter;
    assert_status(seen_open_in(place, name, 0, NULL, &filter), SEEN_ERR_ARGUMENT);
    assert_status(seen_open_in(place, name, sizeof name, NULL, &filter), SEEN_ERR_ARGUMENT);
    assert_status(seen_open_in(NULL, name, 1, NULL, &filter), SEEN_ERR_ARGUMENT);
    assert_status(seen_drop_in(place, name, sizeof name), SEEN_ERR_ARGUMENT);
    assert_int_equal(wait_for(spawn(open_in_child, NULL)), 0);
}

static seen_place_info described(const char *address) {
    seen_place *other;
    seen_place_info info = {.size = sizeof info};
    assert_ok(seen_connect(address, NULL, &other));
    assert_ok(seen_describe(other, SEEN_DETAIL_CACHED, &info));
    seen_disconnect(other);
    return info;
}

static void an_address_is_described_with_no_connection(void **state) {
    (void)state;
    assert_int_equal(described("folder").flags, 0);
    assert_int_equal(described("folder").timeout_ms, 10000);
    assert_int_equal(described(":memory:").flags, SEEN_PLACE_MEMORY);
    assert_int_equal(described("unix:///nowhere#x").flags, SEEN_PLACE_REDIS | SEEN_PLACE_NAMED);
    assert_int_equal(described("unix:///nowhere?layout=%6aava").flags,
                     SEEN_PLACE_REDIS | SEEN_PLACE_FOREIGN);
    assert_int_equal(about.masters > 0, (about.flags & SEEN_PLACE_REDIS) != 0);
    char shown[16];
    seen_show_address("redis:/me:secret@h?db=1#a-long-name", shown, sizeof shown);
    assert_string_equal(shown, "redis:/h#a-long");
}

/* As another filter would, on another thread: it finds the connection taken, and opens one. */
static seen_status connect_meanwhile(void *members, const sn_reply *strings, size_t count) {
    (void)strings;
    *(size_t *)members += count;
    sn_client *client = place->shared.client;
    uint16_t nodes[SN_MAX_NODES];
    size_t masters;
    assert_ok(sn_client_masters(client, nodes, &masters));
    for (size_t i = 0; i < masters; i++) {
        sn_connection *links[THREADS + 1];
        for (size_t l = 0; l <= THREADS; l++) {
            assert_ok(sn_node_borrow(client, nodes[i], UINT64_MAX, &links[l]));
        }
        sn_connection_close(links[THREADS]);
        for (size_t l = THREADS; l-- > 0;) {
            sn_node_return(client, nodes[i], links[l]);
        }
    }
    return SEEN_OK;
}

static void new_connections_restart_no_scan(void **state) {
    (void)state;
    enum {
        LEASES = 4000
    };
    seen_options options = creation_options(100000, EXACT);
    seen_filter *filter;
    assert_ok(seen_open_in(place, NULL, 0, &options, &filter));
    for (uint64_t i = 0; i < LEASES; i++) {
        assert_ok(
            seen_claim(filter, &(seen_item){&i, sizeof i}, 1, NULL, 600000, &(seen_answer){0}));
    }
    seen_close(filter);
    char pattern[NAME_SIZE];
    (void)snprintf(pattern, sizeof pattern, "seen:{%s}:*:lease:*", strrchr(test_address, '#') + 1);
    size_t members = 0;
    assert_ok(sn_scan_keys(&place->shared, pattern, "seen:", connect_meanwhile, &members));
    assert_int_equal(members, LEASES);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    if (!address_is_shared()) {
        test_address = "folder";
    }
    if (seen_connect(test_address, NULL, &place) != SEEN_OK ||
        seen_describe(place, SEEN_DETAIL_COUNTS, &about) != SEEN_OK ||
        (about.masters == 0 && mkdir(test_address, 0700) != 0)) {
        return 1;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_names_and_children_are_refused),
        cmocka_unit_test(threads_keep_their_filters_apart),
        cmocka_unit_test(a_filter_and_its_fallback_outlive_their_place),
        cmocka_unit_test(promoting_needs_a_fallback_and_the_right_to_write),
        cmocka_unit_test(an_address_is_described_with_no_connection)};
    const struct CMUnitTest on_servers[] = {filter_test(new_connections_restart_no_scan)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    /* Nothing is left in the folder, or strayed out of it. */
    failures += about.masters > 0 ? cmocka_run_group_tests(on_servers, NULL, NULL)
                                  : rmdir(test_address) != 0;
    seen_disconnect(place);
    return failures;
}
