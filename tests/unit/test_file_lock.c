/* The file store's lock, against processes that could keep it from a writer. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api/handles.h"
#include "set/stored/stored.h"
#include "store/file/state.h"
#include "support/children.h"
#include "support/filters.h"

enum {
    READERS = 4
};

static char path[64];

static sn_mapping *open_mapping(void) {
    seen_filter *filter;
    if (seen_open(path, NULL, &filter) != SEEN_OK) {
        _exit(1);
    }
    return &sn_file_of(filter->own->stored->store)->mapping;
}

static void await(const _Atomic int *count, int wanted) {
    for (int waited = 0; waited < 10000 && *count < wanted; waited++) {
        usleep(1000);
    }
    assert_int_equal(*count, wanted);
}

static void assert_can_add(void) {
    seen_options options = {.size = sizeof options, .timeout_ms = 3000};
    seen_filter *filter;
    seen_answer answer;
    assert_ok(seen_open(path, &options, &filter));
    assert_ok(seen_add_one(filter, "x", 1, &answer));
    seen_close(filter);
}

static int read_without_a_break(void *started) {
    sn_mapping *mapping = open_mapping();
    ++*(_Atomic int *)started;
    while (sn_mapping_lock(mapping, false) == SEEN_OK) {
        usleep(3000);
        sn_mapping_unlock(mapping);
    }
    return 1;
}

static void readers_that_overlap_let_a_writer_in(void **state) {
    (void)state;
    _Atomic int *started = shared_memory(sizeof *started);
    pid_t readers[READERS];
    for (size_t i = 0; i < READERS; i++) {
        readers[i] = spawn(read_without_a_break, started);
        usleep(700);
    }
    await(started, READERS);
    assert_can_add();
    for (size_t i = 0; i < READERS; i++) {
        kill_and_reap(readers[i]);
    }
    munmap(started, sizeof *started);
}

typedef struct family {
    _Atomic int ready;
    pid_t child;
} family;

static int fork_and_hold_the_lock(void *shared) {
    family *members = shared;
    sn_mapping *mapping = open_mapping();
    pid_t child = fork();
    if (child != 0) {
        members->child = child;
        (void)sn_mapping_lock(mapping, true);
    }
    members->ready++;
    sleep(10);
    _exit(0);
}

static void a_child_does_not_keep_its_killed_parents_lock(void **state) {
    (void)state;
    family *members = shared_memory(sizeof *members);
    pid_t parent = spawn(fork_and_hold_the_lock, members);
    await(&members->ready, 2);
    kill_and_reap(parent);
    assert_can_add();
    assert_true(members->child > 0);
    kill(members->child, SIGKILL);
    munmap(members, sizeof *members);
}

int main(void) {
    char folder[] = "/tmp/seen-lock-XXXXXX";
    if (mkdtemp(folder) == NULL) {
        return 1;
    }
    (void)snprintf(path, sizeof path, "%s/f.seen", folder);
    seen_close(create_filter(path, 1000, EXACT));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(readers_that_overlap_let_a_writer_in),
        cmocka_unit_test(a_child_does_not_keep_its_killed_parents_lock)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return failures + (unlink(path) != 0) + (rmdir(folder) != 0);
}
