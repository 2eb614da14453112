/* Threads that share one handle. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "support/race.h"

typedef struct crew {
    seen_filter *filter;
    race *contest;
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
        filter_test(any_calls_may_overlap),
        filter_test(each_thread_has_its_own_last_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
