/* Workers, whether threads or processes, that add the same items at the same moment. */
#ifndef SEEN_TESTS_RACE_H
#define SEEN_TESTS_RACE_H

#include <pthread.h>

#include "support/filters.h"

enum {
    RACERS = 8,
    RACE_ROUNDS = 24,
    RACE_ROUND_ITEMS = 256,
    RACE_ITEMS = RACE_ROUNDS * RACE_ROUND_ITEMS
};

typedef struct race {
    pthread_barrier_t line;
    seen_status failures[RACERS];
    seen_answer added[RACERS][RACE_ITEMS];
    seen_answer checked[RACERS][RACE_ITEMS]; /* just after the racer's own add */
} race;

/* In shared memory. */
race *race_new(void);

/* Every racer must call this, even with a NULL filter, or the others would wait for ever. */
void race_run(race *contest, size_t racer, seen_filter *filter);

/* Asserts one winner for each item and no false negative, and frees the race. */
void race_judge(race *contest);

#endif
