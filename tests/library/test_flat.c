/* The calls for bindings. */
#include <stdlib.h>
#include <string.h>

#include "support/filters.h"

static seen_batch batch_of(seen_verb verb, const char *items, const uint64_t *offsets,
                           size_t count) {
    return (seen_batch){.size = sizeof(seen_batch),
                        .verb = verb,
                        .count = count,
                        .items = items,
                        .offsets = offsets};
}

static void test_a_flat_batch_has_the_items_of_an_ordinary_one(void **state) {
    (void)state;
    seen_filter *filter = create_filter(test_address, 1000, EXACT);
    seen_answer answers[4];
    seen_batch batch = batch_of(SEEN_VERB_ADD, "-abcab", (uint64_t[]){1, 3, 3, 4, 6}, 4);
    assert_ok(seen_ask(filter, &batch, answers, NULL));
    assert_memory_equal(answers, ((seen_answer[]){SEEN_NEW, SEEN_NEW, SEEN_NEW, SEEN_OLD}), 4);
    assert_ok(
        seen_check(filter, (seen_item[]){{"ab", 2}, {"", 0}, {"c", 1}, {"a", 1}}, 4, answers));
    assert_memory_equal(answers, ((seen_answer[]){SEEN_OLD, SEEN_OLD, SEEN_OLD, SEEN_NEW}), 4);
    batch = batch_of(SEEN_VERB_CHECK, NULL, (uint64_t[]){0, 0}, 1);
    assert_ok(seen_ask(filter, &batch, answers, NULL));
    assert_int_equal(answers[0], SEEN_OLD);
    batch = batch_of(SEEN_VERB_ADD, NULL, NULL, 0);
    assert_ok(seen_ask(filter, &batch, NULL, NULL));
    seen_close(filter);
}

static void test_a_malformed_batch_changes_nothing(void **state) {
    (void)state;
    seen_filter *filter = create_filter(test_address, 1000, EXACT);
    const uint64_t good[] = {0, 1, 2};
    const struct {
        seen_batch batch;
        const char *cause;
    } cases[] = {{batch_of(SEEN_VERB_ADD, "ab", (uint64_t[]){0, 2, 1}, 2), "offset 2"},
                 {batch_of(SEEN_VERB_ADD, NULL, good, 2), "NULL"},
                 {batch_of(SEEN_VERB_ADD, "ab", NULL, 2), "NULL"},
                 {batch_of(SEEN_VERB_DONE, "ab", good, 2), "tokens"},
                 {batch_of(0, "ab", good, 2), "verb"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        seen_answer answers[] = {SEEN_NEW, SEEN_NEW};
        seen_error error;
        assert_status(seen_ask(filter, &cases[i].batch, answers, &error), SEEN_ERR_ARGUMENT);
        assert_non_null(strstr(error.message, cases[i].cause));
        assert_memory_equal(answers, ((seen_answer[]){SEEN_SKIPPED, SEEN_SKIPPED}), 2);
    }
    assert_status(seen_ask(filter, NULL, NULL, NULL), SEEN_ERR_ARGUMENT);
    assert_int_equal(inspect_filter(filter, SEEN_DETAIL_COUNTS).items, 0);
    seen_close(filter);
}

static void test_each_error_stays_with_its_call(void **state) {
    (void)state;
    seen_error errors[4];
    seen_filter *filter;
    seen_task *tasks;
    size_t count;
    assert_status(seen_open_r("redis://", NULL, &filter, &errors[0]), SEEN_ERR_ARGUMENT);
    assert_string_equal(errors[0].message, seen_last_error());
    assert_status(seen_take_r(NULL, 1, NULL, &tasks, &count, &errors[1]), SEEN_ERR_ARGUMENT);
    assert_status(seen_inspect_r(NULL, SEEN_DETAIL_CACHED, NULL, &errors[2]), SEEN_ERR_ARGUMENT);
    assert_string_equal(errors[2].message, seen_last_error());
    assert_status(seen_inspect_queue_r(NULL, NULL, &errors[3]), SEEN_ERR_ARGUMENT);
    assert_string_equal(errors[1].message, "the filter is NULL");
    assert_non_null(strstr(errors[3].message, "seen_queue_info"));
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    const struct CMUnitTest tests[] = {
        filter_test(test_a_flat_batch_has_the_items_of_an_ordinary_one),
        filter_test(test_a_malformed_batch_changes_nothing),
        cmocka_unit_test(test_each_error_stays_with_its_call)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
