/* Growth steps and window turns, while workers race, stall and die. */
#include <stdatomic.h>
#include <string.h>

#include "api/handles.h"
#include "set/stored/stored.h"
#include "support/children.h"
#include "support/race.h"
#include "util/system.h"

enum {
    WINDOW_MS = 86400000,
    GENERATION_MS = WINDOW_MS / 5 * 2,
    SMALL = 1024,       /* a capacity that the race outgrows twice */
    FIRST_LAYER = 1088, /* what its first layer takes */
    FEW_SHARDS = 30000, /* a capacity per window */
    CONTESTED = 16,
    FILLER = 1 << 30 /* the first of the numbers that no one contests */
};

/* All that the processes share. */
static struct {
    _Atomic uint64_t now;
    uint64_t tick; /* how far each reading moves the clock */
    seen_options options;
    race *contest;
    seen_answer victims_answers[CONTESTED];
} * scene;

static uint64_t read_clock(void) {
    return atomic_fetch_add(&scene->now, scene->tick);
}

/* NULL on failure. */
static seen_filter *join(void) {
    seen_filter *filter = NULL;
    if (seen_open(test_address, &scene->options, &filter) == SEEN_OK) {
        filter->own->stored->test_clock = read_clock;
    }
    return filter;
}

static seen_filter *set_scene(uint64_t capacity, uint64_t window_ms) {
    memset(scene, 0, sizeof *scene);
    scene->now = sn_unix_ms();
    scene->options = creation_options(capacity, EXACT);
    scene->options.flags |= SEEN_GROW;
    scene->options.window_ms = window_ms;
    seen_filter *filter = join();
    assert_non_null(filter);
    return filter;
}

/* ---- Eight racers, and a worker beside them that is killed again and again ---- */

static int run_racer(void *racer) {
    race_run(scene->contest, *(size_t *)racer, join());
    return 0;
}

static uint64_t stand_by_clock(void) {
    return atomic_load(&scene->now);
}

static int add_filler(void *first) {
    seen_filter *filter = join();
    if (filter == NULL) {
        return 1;
    }
    filter->own->stored->test_clock = stand_by_clock;
    seen_answer answers[CONTESTED];
    return start_tracing()
               ? (int)ask_range(seen_add, filter, *(uint64_t *)first, CONTESTED, answers)
               : 1;
}

static void race_beside_victims(void) {
    scene->contest = race_new();
    pid_t racers[RACERS];
    for (size_t i = 0; i < RACERS; i++) {
        racers[i] = spawn(run_racer, &i);
    }
    for (int victim = 0; victim < 24; victim++) {
        uint64_t first = FILLER + (uint64_t)victim * CONTESTED;
        (void)kill_after_calls(spawn(add_filler, &first), 1 + victim);
    }
    for (size_t i = 0; i < RACERS; i++) {
        assert_int_equal(wait_for(racers[i]), 0);
    }
    race_judge(scene->contest);
}

static void each_item_has_one_winner_across_growth_steps(void **state) {
    (void)state;
    seen_filter *filter = set_scene(SMALL, 0);
    race_beside_victims();
    assert_int_equal(count_new(seen_check, filter, 0, RACE_ITEMS), 0);
    assert_in_range(inspect_filter(filter, SEEN_DETAIL_COUNTS).layers, 7, 8);
    seen_close(filter);
}

static void each_item_has_one_winner_across_window_turns(void **state) {
    (void)state;
    seen_filter *filter = set_scene(FEW_SHARDS, WINDOW_MS);
    scene->tick = WINDOW_MS / 2000; /* no round reads the clock so often */
    uint64_t began = scene->now;
    race_beside_victims();
    assert_true(scene->now - began > (uint64_t)3 * WINDOW_MS);
    assert_in_range(inspect_filter(filter, SEEN_DETAIL_COUNTS).layers, 3, 4);
    seen_close(filter);
}

/* ---- One worker, stopped at each point of a step ---- */

/* Each returns a filter whose next add of CONTESTED items takes a step. */
static seen_filter *about_to_grow(void) {
    seen_filter *filter = set_scene(SMALL, 0);
    assert_int_equal(count_new(seen_add, filter, FILLER, FIRST_LAYER - CONTESTED / 2),
                     FIRST_LAYER - CONTESTED / 2);
    return filter;
}

/* The turn also deletes the first generation. */
static seen_filter *about_to_turn(void) {
    seen_filter *filter = set_scene(FEW_SHARDS, WINDOW_MS);
    scene->now += (uint64_t)3 * GENERATION_MS - scene->now % GENERATION_MS;
    assert_int_equal(count_new(seen_add, filter, FILLER, CONTESTED), CONTESTED);
    scene->now += GENERATION_MS;
    return filter;
}

static int take_step(void *unused) {
    (void)unused;
    seen_filter *filter = join();
    seen_answer answers[CONTESTED];
    if (filter == NULL || !start_tracing() ||
        ask_range(seen_add, filter, 0, CONTESTED, answers) != SEEN_OK) {
        return 1;
    }
    memcpy(scene->victims_answers, answers, sizeof answers);
    return 0;
}

/* Returns false once the worker finishes within so many system calls. */
static bool interrupt_step(seen_filter *stale, int calls, bool fatal) {
    pid_t victim = spawn(take_step, NULL);
    bool stopped = fatal ? kill_after_calls(victim, calls) : stop_after_calls(victim, calls);
    seen_filter *fresh = join();
    assert_non_null(fresh);
    seen_answer first[CONTESTED];
    seen_answer second[CONTESTED];
    assert_ok(ask_range(seen_add, calls % 2 ? fresh : stale, 0, CONTESTED, first));
    assert_ok(ask_range(seen_add, calls % 2 ? stale : fresh, 0, CONTESTED, second));
    if (stopped && !fatal) {
        let_finish(victim);
    }
    for (size_t i = 0; i < CONTESTED; i++) {
        assert_int_equal(second[i], SEEN_OLD);
        int winners = (first[i] == SEEN_NEW) + (scene->victims_answers[i] == SEEN_NEW);
        assert_in_range(winners, stopped && fatal ? 0 : 1, 1);
    }
    assert_int_equal(count_new(seen_check, fresh, 0, CONTESTED), 0);
    assert_int_equal(count_new(seen_check, fresh, FILLER, CONTESTED), 0);
    assert_int_equal(count_new(seen_add, stale, CONTESTED, CONTESTED), CONTESTED);
    assert_in_range(inspect_filter(fresh, SEEN_DETAIL_COUNTS).layers, 2, 3);
    seen_close(fresh);
    seen_close(stale);
    assert_int_equal(drop_filter(NULL), 0);
    return stopped;
}

static bool on_redis(void) {
    return strstr(test_address, "://") != NULL;
}

static void interrupt_everywhere(bool fatal) {
    seen_filter *(*const scenes[])(void) = {about_to_grow, about_to_turn};
    for (size_t i = 0; i < COUNT_OF(scenes); i++) {
        int calls = 0;
        while (interrupt_step(scenes[i](), calls, fatal)) {
            calls += on_redis() ? 3 : 1; /* a round trip takes at least three */
        }
        assert_true(calls > 10);
    }
}

static void a_worker_killed_anywhere_in_a_step_harms_no_one(void **state) {
    (void)state;
    interrupt_everywhere(true);
}

static void a_worker_stalled_anywhere_in_a_step_is_no_second_winner(void **state) {
    (void)state;
    interrupt_everywhere(false);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    scene = shared_memory(sizeof *scene);
    const struct CMUnitTest on_a_shared_store[] = {
        filter_test(each_item_has_one_winner_across_growth_steps),
        filter_test(each_item_has_one_winner_across_window_turns),
        filter_test(a_worker_killed_anywhere_in_a_step_harms_no_one),
    };
    /* A worker that stalls in a file holds its lock, so the others wait. */
    const struct CMUnitTest without_locks[] = {
        filter_test(a_worker_stalled_anywhere_in_a_step_is_no_second_winner),
    };
    return cmocka_run_group_tests(on_a_shared_store, NULL, NULL) ||
           (on_redis() && cmocka_run_group_tests(without_locks, NULL, NULL));
}
