/* What the library counts. */
#include <pthread.h>
#include <string.h>

#include "support/filters.h"

enum {
    THREADS = 4,
    CALLS = 3000
};

static seen_counters counters_of(seen_filter *filter) {
    seen_counters counters = {.size = sizeof counters};
    assert_ok(seen_get_counters(filter, &counters));
    return counters;
}

static uint64_t timed_calls(const seen_counters *counters) {
    uint64_t calls = 0;
    for (size_t i = 0; i < COUNT_OF(counters->latency); i++) {
        calls += counters->latency[i];
    }
    return calls;
}

static void test_each_verb_has_its_own_answers(void **state) {
    (void)state;
    seen_filter *filter = create_filter(test_address, 10000, EXACT);
    count_new(seen_add, filter, 0, 1000);
    count_new(seen_add, filter, 700, 1000);
    count_new(seen_check, filter, 1699, 1);
    seen_answer answers[2];
    const seen_item items[] = {{"a", 1}, {NULL, 1}};
    assert_ok(seen_claim(filter, items, 2, NULL, 1000, answers));
    assert_ok(seen_release(filter, items, 1, NULL, 0, answers));
    assert_ok(seen_offer(filter, items, NULL, 1, NULL, answers));
    seen_terms one_entry = {.size = sizeof one_entry, .max_waiting = 1};
    assert_status(seen_offer(filter, &(seen_item){"b", 1}, NULL, 1, &one_entry, answers),
                  SEEN_ERR_FULL);
    assert_ok(seen_done(filter, &(seen_task){.item = items[0]}, 1, answers));

    seen_counters expected = {0};
    expected.answers[SEEN_VERB_ADD][SEEN_NEW] = 1700;
    expected.answers[SEEN_VERB_ADD][SEEN_OLD] = 300;
    expected.answers[SEEN_VERB_CHECK][SEEN_OLD] = 1;
    expected.answers[SEEN_VERB_CLAIM][SEEN_NEW] = 1;
    expected.answers[SEEN_VERB_CLAIM][SEEN_INVALID] = 1;
    expected.answers[SEEN_VERB_RELEASE][SEEN_YOURS] = 1;
    expected.answers[SEEN_VERB_OFFER][SEEN_NEW] = 1;
    expected.answers[SEEN_VERB_OFFER][SEEN_SKIPPED] = 1;
    expected.answers[SEEN_VERB_DONE][SEEN_NEW] = 1;
    seen_counters counted = counters_of(filter);
    assert_memory_equal(counted.answers, expected.answers, sizeof expected.answers);
    assert_int_equal(counted.calls, 8);
    assert_int_equal(timed_calls(&counted), 8);
    assert_int_equal(counted.failed_calls, 1);
    assert_int_equal(counted.plain_requests + counted.module_requests + counted.bulk_requests +
                             counted.log_requests >
                         0,
                     strstr(test_address, "://") != NULL);
    seen_close(filter);
}

static void *check_one_by_one(void *filter) {
    for (uint64_t number = 0; number < CALLS; number++) {
        (void)ask_range(seen_check, filter, number, 1, (seen_answer[1]){0});
    }
    return NULL;
}

static void count_handle(void *handles, seen_item name, const seen_counters *counters) {
    *(size_t *)handles += name.data == NULL && counters->calls == (uint64_t)THREADS * CALLS;
}

static void test_a_place_adds_up_its_threads_and_its_closed_handles(void **state) {
    (void)state;
    seen_place *place;
    seen_filter *filter;
    seen_options options = creation_options(1000, EXACT);
    assert_ok(seen_connect(test_address, NULL, &place));
    assert_ok(seen_open_in(place, NULL, 0, &options, &filter));
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, check_one_by_one, filter), 0);
    }
    seen_counters total = {.size = sizeof total};
    for (size_t i = 0; i < THREADS; i++) {
        assert_ok(seen_get_counters_in(place, &total, NULL, NULL));
        pthread_join(threads[i], NULL);
    }
    size_t handles = 0;
    assert_ok(seen_get_counters_in(place, &total, count_handle, &handles));
    seen_close(filter);
    assert_ok(seen_get_counters_in(place, &total, count_handle, &handles));
    assert_int_equal(handles, 1);
    assert_int_equal(total.answers[SEEN_VERB_CHECK][SEEN_NEW], THREADS * CALLS);
    assert_in_range(timed_calls(&total), THREADS * CALLS * 9 / 10, THREADS * CALLS);
    seen_disconnect(place);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    const struct CMUnitTest tests[] = {
        filter_test(test_each_verb_has_its_own_answers),
        filter_test(test_a_place_adds_up_its_threads_and_its_closed_handles)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
