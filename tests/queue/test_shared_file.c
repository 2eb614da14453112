/* Threads and processes that share the queue beside a file. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/children.h"
#include "support/filters.h"

enum {
    ITEMS = 200,
    PROCESSES = 2,
    THREADS = 3
};

/* No lease runs out, so only a failure brings a second attempt. */
static const seen_terms policy = {.size = sizeof policy, .backoff_ms = 1};
static const seen_options patient = {.size = sizeof patient, .timeout_ms = 60000};

/* In memory that all the processes share. */
static struct { _Atomic unsigned attempts[ITEMS], wins[ITEMS], faults; } * counts;

static bool offer(seen_filter *filter, uint64_t number) {
    return seen_offer(filter, &(seen_item){&number, sizeof number}, NULL, 1, &policy,
                      &(seen_answer){0}) == SEEN_OK;
}

static uint64_t entries_in(seen_filter *filter) {
    seen_queue_info info = {.size = sizeof info};
    counts->faults += seen_inspect_queue(filter, &info, NULL, NULL) != SEEN_OK;
    return info.waiting + info.delayed + info.running;
}

/* Takes one task. It fails a first attempt, and finishes a second. */
static void work(seen_filter *filter) {
    seen_task *task;
    size_t count;
    counts->faults += seen_take(filter, 1, &policy, &task, &count) != SEEN_OK;
    if (count > 0) {
        uint64_t number;
        seen_answer answer;
        memcpy(&number, task->item.data, sizeof number);
        counts->faults += ++counts->attempts[number] != task->attempt;
        counts->faults += (task->attempt == 1 ? seen_fail(filter, task, 1, &policy, &answer)
                                              : seen_done(filter, task, 1, &answer)) != SEEN_OK;
        counts->wins[number] += answer == SEEN_NEW;
    } else {
        usleep(1000);
    }
    free(task);
}

static void *drain(void *filter) {
    while (counts->faults == 0 && entries_in(filter) > 0) {
        work(filter);
    }
    return NULL;
}

static void *offer_and_drain(void *filter) {
    for (uint64_t number = 0; number < ITEMS; number++) {
        counts->faults += !offer(filter, number);
    }
    return drain(filter);
}

static int run_threads(void *unused) {
    (void)unused;
    seen_filter *filter;
    pthread_t threads[THREADS];
    if (seen_open(test_address, &patient, &filter) != SEEN_OK) {
        return 1;
    }
    for (size_t i = 0; i < THREADS; i++) {
        if (pthread_create(&threads[i], NULL, offer_and_drain, filter) != 0) {
            return 2;
        }
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    seen_close(filter);
    return 0;
}

static void threads_of_several_processes_make_each_attempt_once(void **state) {
    (void)state;
    seen_close(create_filter(test_address, ITEMS, EXACT));
    pid_t children[PROCESSES];
    for (size_t i = 0; i < PROCESSES; i++) {
        children[i] = spawn(run_threads, NULL);
    }
    for (size_t i = 0; i < PROCESSES; i++) {
        assert_int_equal(wait_for(children[i]), 0);
    }
    assert_int_equal(counts->faults, 0);
    for (size_t i = 0; i < ITEMS; i++) {
        assert_int_equal(counts->attempts[i], 2);
        assert_int_equal(counts->wins[i], 1);
    }
}

static int take_and_die(void *unused) {
    (void)unused;
    seen_filter *filter;
    seen_task *task;
    seen_terms brief = {.size = sizeof brief, .lease_ms = 1};
    return seen_open(test_address, NULL, &filter) != SEEN_OK || !offer(filter, 0) ||
           seen_take(filter, 1, &brief, &task, &(size_t){0}) != SEEN_OK || raise(SIGKILL);
}

static void the_task_of_a_killed_process_passes_on(void **state) {
    (void)state;
    seen_filter *filter = create_filter(test_address, ITEMS, EXACT);
    assert_int_equal(WTERMSIG(wait_for(spawn(take_and_die, NULL))), SIGKILL);
    drain(filter);
    assert_int_equal(counts->faults, 0);
    assert_int_equal(counts->wins[0], 1);
    assert_int_equal(counts->attempts[0], 2); /* the death counted none */
    seen_close(filter);
}

static int close_and_offer(void *inherited) {
    seen_close(inherited);
    seen_filter *own;
    if (seen_open(test_address, NULL, &own) != SEEN_OK || !offer(own, 1)) {
        return 1;
    }
    return raise(SIGSTOP) || !offer(own, 2) || raise(SIGKILL);
}

/* Offers item 0, and forks a child that offers item 1 through a handle of its own and then
 * stops. */
static pid_t fork_an_offerer(seen_filter *filter) {
    assert_true(offer(filter, 0));
    pid_t child = spawn(close_and_offer, filter);
    int status;
    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    assert_true(WIFSTOPPED(status));
    return child;
}

/* Lets the child offer item 2 and die, and asserts that the queue then has `count` entries. */
static void assert_offers(pid_t child, uint64_t count) {
    assert_int_equal(kill(child, SIGCONT), 0);
    assert_int_equal(WTERMSIG(wait_for(child)), SIGKILL);
    seen_filter *filter;
    assert_ok(seen_open(test_address, NULL, &filter));
    assert_int_equal(entries_in(filter), count);
    seen_close(filter);
}

static void a_child_that_closes_its_handle_leaves_the_parent_unharmed(void **state) {
    (void)state;
    seen_filter *filter = create_filter(test_address, ITEMS, EXACT);
    pid_t child = fork_an_offerer(filter);
    assert_true(offer(filter, 3));
    assert_offers(child, 4);
    seen_close(filter);
}

static void a_parent_that_closes_its_handle_leaves_the_child_unharmed(void **state) {
    (void)state;
    seen_filter *filter = create_filter(test_address, ITEMS, EXACT);
    pid_t child = fork_an_offerer(filter);
    seen_close(filter);
    assert_offers(child, 3);
}

static int clean_up(void **state) {
    memset(counts, 0, sizeof *counts);
    return drop_filter(state);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    counts = shared_memory(sizeof *counts);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(threads_of_several_processes_make_each_attempt_once, clean_up),
        cmocka_unit_test_teardown(the_task_of_a_killed_process_passes_on, clean_up),
        cmocka_unit_test_teardown(a_child_that_closes_its_handle_leaves_the_parent_unharmed,
                                  clean_up),
        cmocka_unit_test_teardown(a_parent_that_closes_its_handle_leaves_the_child_unharmed,
                                  clean_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
