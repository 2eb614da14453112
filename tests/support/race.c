#include "support/race.h"

#include <stdio.h>
#include <sys/mman.h>

race *race_new(void) {
    race *contest = shared_memory(sizeof *contest);
    pthread_barrierattr_t shared;
    assert_int_equal(pthread_barrierattr_init(&shared), 0);
    assert_int_equal(pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED), 0);
    assert_int_equal(pthread_barrier_init(&contest->line, &shared, RACERS), 0);
    pthread_barrierattr_destroy(&shared);
    return contest;
}

static seen_status run_round(race *contest, size_t racer, seen_filter *filter, size_t round) {
    static const size_t batch_sizes[] = {RACE_ROUND_ITEMS, 64, RACE_ROUND_ITEMS, 16, 128, 64, 1};
    size_t batch = batch_sizes[(round + racer / 2) % COUNT_OF(batch_sizes)];
    size_t first = round * RACE_ROUND_ITEMS;
    for (size_t at = first; at < first + RACE_ROUND_ITEMS; at += batch) {
        seen_status status = ask_range(seen_add, filter, at, batch, &contest->added[racer][at]);
        if (status != SEEN_OK) {
            return status;
        }
    }
    return ask_range(seen_check, filter, first, RACE_ROUND_ITEMS, &contest->checked[racer][first]);
}

void race_run(race *contest, size_t racer, seen_filter *filter) {
    seen_status *status = &contest->failures[racer];
    for (size_t round = 0; round < RACE_ROUNDS; round++) {
        pthread_barrier_wait(&contest->line);
        if (*status == SEEN_OK) {
            *status = run_round(contest, racer, filter, round);
        }
    }
    if (*status != SEEN_OK) {
        (void)fprintf(stderr, "racer %zu: %s\n", racer, seen_last_error());
    }
}

void race_judge(race *contest) {
    for (size_t racer = 0; racer < RACERS; racer++) {
        assert_int_equal(contest->failures[racer], SEEN_OK);
    }
    for (size_t item = 0; item < RACE_ITEMS; item++) {
        size_t winners = 0;
        for (size_t racer = 0; racer < RACERS; racer++) {
            assert_in_range(contest->added[racer][item], SEEN_NEW, SEEN_OLD);
            assert_int_equal(contest->checked[racer][item], SEEN_OLD);
            winners += contest->added[racer][item] == SEEN_NEW;
        }
        assert_int_equal(winners, 1);
    }
    pthread_barrier_destroy(&contest->line);
    munmap(contest, sizeof *contest);
}
