/* A stored filter need not be made of Bloom layers. This one is a plain array of hashes. It
 * supplies only a lookup, and gets its parameters, its leases and its queue from what all kinds
 * share. */
#include "support/filters.h"

#include <stdlib.h>
#include <string.h>

#include "api/handles.h"
#include "set/stored/items.h"

enum {
    ROOM = 16
};

static struct {
    sn_set set;
    sn_hash hashes[ROOM];
    size_t count;
} array;

static seen_status look_up(sn_set *set, bool add, const sn_hash *hashes, size_t count,
                           seen_answer *answers) {
    for (size_t i = 0; i < count; i++) {
        size_t at = 0;
        while (at < array.count && memcmp(&array.hashes[at], &hashes[i], sizeof *hashes) != 0) {
            at++;
        }
        answers[i] = at < array.count ? SEEN_OLD : SEEN_NEW;
        if (add && at == array.count) {
            assert_true(array.count < ROOM);
            array.hashes[array.count++] = hashes[i];
        }
    }
    /* As any kind does with its own calls, this keeps the store informed of open leases. */
    sn_marks marks;
    return set->stored->store->ops->read_marks(set->stored->store, &marks);
}

static seen_status answer(sn_set *set, const sn_request *request, const seen_item *items,
                          size_t count, seen_answer *answers) {
    return sn_stored_answer(set, look_up, ROOM, request, items, count, answers);
}

static seen_status describe(sn_set *set, seen_detail detail, seen_info *info,
                            seen_layer_fn each_layer, void *context) {
    (void)detail;
    (void)each_layer;
    (void)context;
    *info = (seen_info){.size = sizeof *info, .type = set->stored->root.type, .items = array.count};
    return SEEN_OK;
}

static void close_set(sn_set *set) {
    sn_stored_close(set->stored);
}

static seen_status clear(sn_set *set) {
    (void)set;
    array.count = 0;
    return SEEN_OK;
}

/* Does what seen_open does, but for the array. */
static seen_filter *open_array(void) {
    static const sn_set_ops operations = {
        .answer = answer, .describe = describe, .close = close_set, .clear = clear};
    seen_options options = creation_options(1000, EXACT);
    seen_filter *filter = calloc(1, sizeof *filter);
    assert_non_null(filter);
    filter->users = 1;
    assert_ok(seen_connect(test_address, &options, &filter->place));
    assert_ok(sn_locate(&filter->place->shared, NULL, 0, &filter->location));
    sn_stored *stored = NULL;
    assert_ok(sn_stored_open(&filter->location, &options, &stored));
    array.set = (sn_set){&operations, &filter->location, stored};
    array.count = 0;
    filter->set = filter->own = &array.set;
    assert_ok(sn_queue_init(&filter->queue, filter->set, stored));
    return filter;
}

static const seen_item item = {"item", 4};

static seen_answer claim(seen_filter *filter, const char *owner) {
    seen_answer given;
    assert_ok(seen_claim(filter, &item, 1, owner, 60000, &given));
    return given;
}

static void it_has_leases_which_an_add_ends(void **state) {
    (void)state;
    seen_filter *filter = open_array();
    assert_int_equal(claim(filter, "first"), SEEN_NEW);
    assert_int_equal(claim(filter, "second"), SEEN_BUSY);
    seen_answer given;
    assert_ok(seen_add(filter, &item, 1, &given));
    assert_int_equal(given, SEEN_NEW);
    assert_int_equal(claim(filter, "second"), SEEN_OLD);
    assert_ok(seen_clear(filter));
    assert_int_equal(claim(filter, "second"), SEEN_NEW);
    seen_close(filter);
}

static void it_has_a_queue_whose_finished_tasks_it_records(void **state) {
    (void)state;
    seen_filter *filter = open_array();
    seen_answer given;
    assert_ok(seen_offer(filter, &item, NULL, 1, NULL, &given));
    assert_int_equal(given, SEEN_NEW);
    seen_task *tasks;
    size_t count;
    assert_ok(seen_take(filter, 10, NULL, &tasks, &count));
    assert_int_equal(count, 1);
    assert_int_equal(array.count, 0);
    assert_ok(seen_done(filter, tasks, count, &given));
    free(tasks);
    assert_int_equal(array.count, 1);
    assert_ok(seen_offer(filter, &item, NULL, 1, NULL, &given));
    assert_int_equal(given, SEEN_OLD);
    seen_close(filter);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    const struct CMUnitTest tests[] = {
        filter_test(it_has_leases_which_an_add_ends),
        filter_test(it_has_a_queue_whose_finished_tasks_it_records),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
