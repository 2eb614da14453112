/* Threads that share one handle. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "support/race.h"

typedef struct crew {
    seen_filter *filter;
    race *contest;
    const seen_options *options;
    atomic_size_t next_number;
    atomic_size_t failures;
} crew;

static void run_threads(void *(*work)(void *), crew *team) {
    pthread_t threads[RACERS];
    for (size_t i = 0; i < RACERS; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, work, team), 0);
    }
    for (size_t i = 0; i < RACERS; i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    }
}

static void *run_racer(void *context) {
    crew *team = context;
    race_run(team->contest, team->next_number++, team->filter);
    return NULL;
}

static void each_item_has_one_winner(void **state) {
    (void)state;
    crew team = {.filter = create_filter(test_address, 1000000, EXACT), .contest = race_new()};
    run_threads(run_racer, &team);
    race_judge(team.contest);
    assert_int_equal(inspect_filter(team.filter, SEEN_DETAIL_COUNTS).items, RACE_ITEMS);
    seen_close(team.filter);
}

static void each_item_has_one_winner_past_the_capacity(void **state) {
    (void)state;
    crew team = {.filter = create_filter(test_address, RACE_ITEMS / 4, EXACT),
                 .contest = race_new()};
    run_threads(run_racer, &team);
    race_judge(team.contest);
    seen_info info = inspect_filter(team.filter, SEEN_DETAIL_FILL);
    assert_true(info.layers > 1 && info.current_error_rate <= EXACT);
    seen_close(team.filter);
}

static void *change_the_fallback(void *context) {
    crew *team = context;
    bool changes = team->next_number++ == 0;
    for (uint64_t step = 0; step < 30; step++) {
        seen_answer answers[20];
        seen_info info = {.size = sizeof info};
        seen_filter *other = NULL;
        if (changes) {
            team->failures += seen_open(test_address, team->options, &other) != SEEN_OK ||
                              (step % 2 == 0 ? seen_remove_fallback(other)
                                             : seen_add(other, NULL, 0, NULL)) != SEEN_OK;
            seen_close(other);
        }
        team->failures +=
            ask_range(seen_add, team->filter, 1000 + step, COUNT_OF(answers), answers) != SEEN_OK ||
            seen_inspect(team->filter, SEEN_DETAIL_CACHED, &info, NULL, NULL) != SEEN_OK;
    }
    return NULL;
}

static void calls_may_overlap_with_changes_of_the_stored_fallback(void **state) {
    (void)state;
    if (!address_is_shared()) {
        return; /* a filter in memory stores no fallback */
    }
    char older_address[1024];
    (void)snprintf(older_address, sizeof older_address, "%s-older", test_address);
    seen_filter *older = create_filter(older_address, 1000, EXACT);
    assert_int_equal(count_new(seen_add, older, 0, 100), 100);
    seen_options options = {.size = sizeof options, .fallback = older_address};
    crew team = {.filter = create_filter(test_address, 10000, EXACT), .options = &options};
    run_threads(change_the_fallback, &team);
    assert_int_equal(team.failures, 0);
    (void)inspect_filter(team.filter,
                         SEEN_DETAIL_COUNTS); /* a Cluster's batches may not look yet */
    assert_int_equal(count_new(seen_add, team.filter, 0, 150), 50);
    seen_close(team.filter);
    seen_close(older);
    assert_ok(seen_drop(older_address, NULL));
}

static void *do_any_call(void *context) {
    crew *team = context;
    uint64_t random = team->next_number++;
    for (int step = 0; step < 60; step++) {
        seen_answer answers[50];
        seen_info info = {.size = sizeof info};
        uint64_t choice = next_random(&random) % 10;
        seen_status status = SEEN_OK;
        if (choice <= SEEN_DETAIL_FILL) {
            status = seen_inspect(team->filter, (seen_detail)choice, &info, NULL, NULL);
        } else if (choice == 3) {
            status = seen_clear(team->filter);
        } else {
            status = ask_range(choice % 2 ? seen_add : seen_check, team->filter,
                               next_random(&random) % 900, COUNT_OF(answers), answers);
        }
        team->failures += status != SEEN_OK;
    }
    return NULL;
}

static void any_calls_may_overlap(void **state) {
    (void)state;
    crew team = {.filter = create_filter(test_address, 10000, EXACT)};
    run_threads(do_any_call, &team);
    assert_int_equal(team.failures, 0);
    assert_int_equal(count_new(seen_add, team.filter, 5000, 100), 100);
    assert_int_equal(count_new(seen_check, team.filter, 5000, 100), 0);
    seen_close(team.filter);
}

static void *fail_to_parse(void *context) {
    crew *team = context;
    uint8_t infohash[20];
    team->failures += seen_parse_infohash("x", 1, infohash) != SEEN_OK;
    return NULL;
}

static void each_thread_has_its_own_last_error(void **state) {
    (void)state;
    seen_filter *filter = NULL;
    assert_status(seen_open("missing.seen", NULL, &filter), SEEN_ERR_NOT_FOUND);
    crew team = {0};
    run_threads(fail_to_parse, &team);
    assert_int_equal(team.failures, RACERS);
    assert_non_null(strstr(seen_last_error(), "missing.seen"));
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    const struct CMUnitTest tests[] = {
        filter_test(each_item_has_one_winner),
        filter_test(each_item_has_one_winner_past_the_capacity),
        filter_test(calls_may_overlap_with_changes_of_the_stored_fallback),
        filter_test(any_calls_may_overlap),
        filter_test(each_thread_has_its_own_last_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
