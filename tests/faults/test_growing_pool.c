/* Any new connection may lead to another server, so some work starts again. But threads that share
 * a place open many to a healthy one, and that must fail no call. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/handles.h"
#include "client/pool.h"
#include "core/schedule.h"
#include "place/scan.h"
#include "set/bloom/chain.h"
#include "set/mirror/checkpoint.h"
#include "set/mirror/upkeep.h"
#include "support/filters.h"

enum {
    CROWD = 300, /* more than any work has attempts, times the runs in one */
    CAPACITY = 1000,
    ITEMS = 3000
};

/* Stands for other threads, which take every idle connection before each run of ours. */
static struct {
    size_t wanted;
    bool closes; /* instead of holding them */
    size_t taken;
    size_t held;
    sn_connection *links[CROWD];
} crowd;

static void take_idle_links(sn_client *client) {
    for (size_t node = 0; node < client->node_count; node++) {
        while (client->nodes[node].idle != NULL && crowd.taken < crowd.wanted) {
            sn_connection *link;
            assert_ok(sn_node_borrow(client, (uint16_t)node, UINT64_MAX, &link));
            crowd.taken++;
            if (crowd.closes) {
                sn_node_discard(client, link);
            } else {
                crowd.links[crowd.held++] = link;
            }
        }
    }
}

seen_status real_run(sn_client *client, sn_exchanges exchanges) __asm__("__real_sn_client_run");
seen_status crowded_run(sn_client *client, sn_exchanges exchanges) __asm__("__wrap_sn_client_run");
seen_status crowded_run(sn_client *client, sn_exchanges exchanges) {
    take_idle_links(client);
    return real_run(client, exchanges);
}

/* A mirror gets no background thread, since the crowd is not safe for threads. */
__typeof__(sn_upkeep_start) start_no_thread __asm__("__wrap_sn_upkeep_start");
seen_status start_no_thread(sn_mirror *mirror) {
    (void)mirror;
    return SEEN_OK;
}

static seen_filter *filter;

static void open_filter(uint32_t flags) {
    seen_options options = creation_options(CAPACITY, EXACT);
    options.flags |= SEEN_GROW | flags;
    assert_ok(seen_open(test_address, &options, &filter));
}

static sn_bloom *bloom(void) {
    return sn_bloom_of(filter->own);
}

static int disperse(void **state) {
    while (crowd.held > 0) {
        sn_connection_close(crowd.links[--crowd.held]);
    }
    memset(&crowd, 0, sizeof crowd);
    seen_close(filter);
    return drop_filter(state);
}

static void a_layer_is_added(void **state) {
    (void)state;
    open_filter(0);
    crowd.wanted = CROWD;
    assert_int_equal(count_new(seen_add, filter, 0, ITEMS), ITEMS);
    assert_int_equal(crowd.taken, CROWD);
    assert_int_equal(count_new(seen_check, filter, 0, ITEMS), 0);
}

static void a_dead_workers_step_is_finished(void **state) {
    (void)state;
    open_filter(0);
    sn_store *store = bloom()->store;
    sn_layer second = sn_version_1_layer(bloom()->root, 0, 1);
    second.number = 1;
    assert_ok(store->ops->make_layer(store, &second));
    assert_ok(store->ops->raise_mark(store, SN_MADE, 2));
    sn_view view = {0};
    crowd.wanted = CROWD;
    assert_ok(sn_view_refresh(bloom(), &view, true));
    assert_int_equal(crowd.taken, CROWD);
    assert_int_equal(view.marks.at[SN_SEALED], 1);
}

static void a_grown_filter_is_cleared(void **state) {
    (void)state;
    open_filter(0);
    assert_int_equal(count_new(seen_add, filter, 0, ITEMS), ITEMS);
    crowd.wanted = CROWD;
    assert_ok(seen_clear(filter));
    assert_int_equal(crowd.taken, CROWD);
    assert_int_equal(count_new(seen_check, filter, 0, ITEMS), ITEMS);
}

static void a_mirror_is_loaded(void **state) {
    (void)state;
    open_filter(SEEN_MIRRORED);
    crowd.wanted = CROWD;
    assert_int_equal(count_new(seen_add, filter, 0, 10), 10);
    assert_int_equal(crowd.taken, CROWD);
}

static void an_unloaded_mirror_finds_the_end_of_its_log(void **state) {
    (void)state;
    open_filter(SEEN_MIRRORED);
    assert_int_equal(count_new(seen_add, filter, 0, ITEMS), ITEMS);
    seen_close(filter); /* its creator knows it already */
    open_filter(SEEN_MIRRORED);
    crowd.wanted = CROWD;
    seen_info info = {.size = sizeof info};
    assert_ok(seen_inspect(filter, SEEN_DETAIL_COUNTS, &info, NULL, NULL));
    assert_int_equal(info.items, ITEMS);
    assert_true(crowd.taken >
                0); /* reads need not start again, so they end before the crowd does */
}

static void a_mirror_is_checkpointed(void **state) {
    (void)state;
    enum {
        LONG_LOG_ITEMS = 150000
    };
    open_filter(SEEN_MIRRORED);
    assert_int_equal(count_new(seen_add, filter, 0, LONG_LOG_ITEMS), LONG_LOG_ITEMS);
    crowd.wanted = CROWD;
    sn_turn_result turn;
    assert_ok(sn_take_turn(sn_mirror_of(filter->own), true, &turn));
    assert_true(turn.was_taken);
    assert_int_equal(crowd.taken, CROWD);
}

static void encode_transaction(sn_exchange *exchange, sn_writer *writer) {
    sn_write(writer, exchange->stage == 0 ? "MULTI" : "EXEC");
}

static seen_status connect_between_stages(sn_exchange *exchange, const sn_reply *reply) {
    sn_client *client = filter->own->location->place->client;
    crowd.wanted = CROWD;
    take_idle_links(client);
    crowd.wanted = 0;
    assert_ok(
        sn_node_borrow(client, exchange->connection.node, UINT64_MAX, &crowd.links[crowd.held]));
    crowd.held++;
    exchange->stage = 1;
    return sn_reply_expect(reply, SN_STATUS);
}

static void work_that_stops_leaves_no_transaction_open(void **state) {
    (void)state;
    static const sn_exchange_ops operations = {encode_transaction, connect_between_stages};
    open_filter(0);
    sn_client *client = filter->own->location->place->client;
    sn_exchange exchange = {.ops = &operations};
    sn_epoch_guard_begin(sn_client_epoch(client));
    assert_status(sn_client_run(client, (sn_exchanges){&exchange, &exchange}),
                  SEEN_ERR_UNAVAILABLE);
    assert_true(sn_epoch_guard_end());
    assert_int_equal(exchange.stage, 1);
    sn_reply *reply;
    assert_ok(sn_client_call(client, &(sn_exchange){0}, &reply, "PING"));
    assert_string_equal(reply->text, "PONG");
    free(reply);
}

static seen_status count_keys(void *total, const sn_reply *strings, size_t count) {
    (void)strings;
    *(size_t *)total += count;
    return SEEN_OK;
}

static void keys_are_scanned(void **state) {
    (void)state;
    enum {
        LEASES = 9000 /* several pages */
    };
    open_filter(0);
    static uint64_t numbers[LEASES];
    static seen_item items[LEASES];
    static seen_answer answers[LEASES];
    for (size_t i = 0; i < LEASES; i++) {
        numbers[i] = i;
        items[i] = (seen_item){&numbers[i], sizeof *numbers};
    }
    assert_ok(seen_claim(filter, items, LEASES, NULL, 600000, answers));
    char pattern[128];
    (void)snprintf(pattern, sizeof pattern, "seen:{%s}:*:lease:*", strrchr(test_address, '#') + 1);
    size_t found = 0;
    crowd.wanted = 30;
    assert_ok(sn_scan_keys(filter->own->location->place, pattern, "seen:", count_keys, &found));
    assert_int_equal(crowd.taken, 30);
    assert_true(found >= LEASES); /* a key may come twice */
}

static void connections_that_keep_closing_still_end_the_work(void **state) {
    (void)state;
    open_filter(0);
    crowd.wanted = CROWD;
    crowd.closes = true;
    static seen_answer answers[ITEMS];
    assert_status(ask_range(seen_add, filter, 0, ITEMS, answers), SEEN_ERR_UNAVAILABLE);
    assert_non_null(strstr(seen_last_error(), "the servers keep changing"));
    assert_true(crowd.taken < CROWD);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_layer_is_added, disperse),
        cmocka_unit_test_teardown(a_dead_workers_step_is_finished, disperse),
        cmocka_unit_test_teardown(a_grown_filter_is_cleared, disperse),
        cmocka_unit_test_teardown(a_mirror_is_loaded, disperse),
        cmocka_unit_test_teardown(an_unloaded_mirror_finds_the_end_of_its_log, disperse),
        cmocka_unit_test_teardown(a_mirror_is_checkpointed, disperse),
        cmocka_unit_test_teardown(work_that_stops_leaves_no_transaction_open, disperse),
        cmocka_unit_test_teardown(keys_are_scanned, disperse),
        cmocka_unit_test_teardown(connections_that_keep_closing_still_end_the_work, disperse)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
