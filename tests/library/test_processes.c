/* Processes that share a filter: racing, forking, and being killed. */
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/children.h"
#include "support/race.h"

enum {
    CAPACITY = 400000,
    FEW_SHARDS = 30000, /* a capacity */
    BATCH = 100
};

static seen_status open_or_create(uint64_t capacity, seen_filter **filter) {
    seen_options options = creation_options(capacity, EXACT);
    return seen_open(test_address, &options, filter);
}

typedef struct entrant {
    race *contest;
    size_t racer;
} entrant;

/* Returns whether this process says that it made the filter. */
static int create_and_race(void *context) {
    entrant *self = context;
    seen_filter *filter = NULL;
    seen_info info = {.size = sizeof info};
    pthread_barrier_wait(&self->contest->line);
    self->contest->failures[self->racer] = open_or_create(CAPACITY, &filter);
    race_run(self->contest, self->racer, filter);
    return filter && seen_inspect(filter, SEEN_DETAIL_CACHED, &info, NULL, NULL) == SEEN_OK &&
           (info.flags & SEEN_INFO_CREATED);
}

static void racing_creators_share_one_filter_and_each_item_has_one_winner(void **state) {
    (void)state;
    race *contest = race_new();
    pid_t children[RACERS];
    for (size_t i = 0; i < RACERS; i++) {
        children[i] = spawn(create_and_race, &(entrant){contest, i});
    }
    int creators = 0;
    for (size_t i = 0; i < RACERS; i++) {
        int status = wait_for(children[i]);
        assert_true(WIFEXITED(status));
        creators += WEXITSTATUS(status);
    }
    race_judge(contest);
    assert_int_equal(creators, 1);

    seen_filter *filter = NULL;
    assert_ok(seen_open(test_address, NULL, &filter));
    assert_int_equal(count_new(seen_check, filter, 0, RACE_ITEMS), 0);
    assert_int_equal(inspect_filter(filter, SEEN_DETAIL_COUNTS).items, RACE_ITEMS);
    seen_close(filter);
}

/* Returns the number of the step that went wrong, or 0. */
static int use_after_fork(void *inherited) {
    seen_answer answer = SEEN_NEW;
    if (ask_range(seen_add, inherited, BATCH, 1, &answer) != SEEN_ERR_ARGUMENT ||
        answer != SEEN_SKIPPED) {
        return 1;
    }
    if (ask_range(seen_check, inherited, 0, 1, &answer) != SEEN_ERR_ARGUMENT ||
        seen_clear(inherited) != SEEN_ERR_ARGUMENT) {
        return 2;
    }
    seen_close(inherited);
    seen_filter *own = NULL;
    if (open_or_create(CAPACITY, &own) != SEEN_OK ||
        ask_range(seen_add, own, BATCH, 1, &answer) != SEEN_OK) {
        return 3;
    }
    seen_close(own);
    return answer == SEEN_NEW ? 0 : 4;
}

static void a_child_must_reopen_and_leaves_the_parent_unharmed(void **state) {
    (void)state;
    seen_filter *filter = create_filter(test_address, CAPACITY, EXACT);
    assert_int_equal(count_new(seen_add, filter, 0, BATCH), BATCH);
    assert_int_equal(wait_for(spawn(use_after_fork, filter)), 0);
    assert_int_equal(count_new(seen_check, filter, 0, BATCH), 0);
    assert_int_equal(count_new(seen_check, filter, BATCH, 1), address_is_shared() ? 0 : 1);
    seen_close(filter);
}

typedef struct victim {
    bool traced;
    uint64_t capacity;
    uint64_t end;
    _Atomic uint64_t acknowledged; /* the numbers below this */
} victim;

static int add_until_killed(void *context) {
    victim *self = context;
    if (self->traced && !start_tracing()) {
        return 1;
    }
    seen_filter *filter = NULL;
    seen_status status = open_or_create(self->capacity, &filter);
    while (status == SEEN_OK && self->acknowledged < self->end) {
        seen_answer answers[BATCH];
        status = ask_range(seen_add, filter, self->acknowledged, BATCH, answers);
        self->acknowledged += status == SEEN_OK ? BATCH : 0;
    }
    return (int)status;
}

/* The filter opens, holds what was acknowledged from `first` on, and takes new items. */
static void assert_survived(const victim *dead, uint64_t first) {
    seen_filter *filter = NULL;
    seen_status status = seen_open(test_address, NULL, &filter);
    if (status == SEEN_ERR_NOT_FOUND && dead->acknowledged == 0) {
        status = open_or_create(dead->capacity, &filter);
    }
    assert_ok(status);
    assert_int_equal(count_new(seen_check, filter, first, dead->acknowledged - first), 0);
    assert_int_equal(count_new(seen_add, filter, UINT32_MAX + first, BATCH), BATCH);
    seen_close(filter);
}

static void a_kill_after_any_system_call_of_a_creator_is_survived(void **state) {
    victim *child = shared_memory(sizeof *child);
    int calls = 0;
    for (bool killed = true; killed; calls++) {
        *child = (victim){.traced = true, .capacity = FEW_SHARDS, .end = BATCH};
        killed = kill_after_calls(spawn(add_until_killed, child), calls);
        assert_survived(child, 0);
        assert_int_equal(drop_filter(state), 0);
    }
    assert_true(calls > 5);
    munmap(child, sizeof *child);
}

static void a_kill_in_the_middle_of_an_add_is_survived(void **state) {
    (void)state;
    victim *child = shared_memory(sizeof *child);
    child->capacity = CAPACITY;
    uint64_t random = 1;
    for (int round = 0; round < 20; round++) {
        uint64_t first = child->acknowledged;
        child->end = first + CAPACITY / 20;
        pid_t pid = spawn(add_until_killed, child);
        while (child->acknowledged == first) {
            usleep(50);
        }
        usleep((useconds_t)(next_random(&random) % 500));
        assert_int_equal(kill(pid, SIGKILL), 0);
        wait_for(pid);
        assert_survived(child, first);
    }
    munmap(child, sizeof *child);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    const struct CMUnitTest on_any_store[] = {
        filter_test(a_child_must_reopen_and_leaves_the_parent_unharmed),
    };
    const struct CMUnitTest on_a_shared_store[] = {
        filter_test(racing_creators_share_one_filter_and_each_item_has_one_winner),
        filter_test(a_kill_after_any_system_call_of_a_creator_is_survived),
        filter_test(a_kill_in_the_middle_of_an_add_is_survived),
    };
    return cmocka_run_group_tests(on_any_store, NULL, NULL) ||
           (address_is_shared() && cmocka_run_group_tests(on_a_shared_store, NULL, NULL));
}
