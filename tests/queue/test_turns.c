/* The turns that the writers of the queue beside a file take. */
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "queue/sqlite/turn.h"
#include "support/children.h"
#include "support/file_queue.h"

enum {
    PATIENT_MS = 60000,
    SHORT_MS = 20,
    BUSY_WRITERS = 3
};

static _Atomic unsigned *turns_taken;

static int create(void **state) {
    *state = create_filter(test_address, 100, EXACT);
    *turns_taken = 0;
    return 0;
}

static int clean_up(void **state) {
    seen_close(*state);
    return drop_filter(state);
}

#define turn_test(test) cmocka_unit_test_setup_teardown(test, create, clean_up)

static bool open_and_take(sn_turn *turn, uint32_t timeout_ms) {
    return sn_turn_open(turn, test_address) && sn_turn_take(turn, timeout_ms);
}

static int take_turns_for_ever(void *unused) {
    (void)unused;
    for (sn_turn turn = {0}; open_and_take(&turn, PATIENT_MS); sn_turn_give(&turn)) {
        ++*turns_taken;
        usleep(5000);
    }
    return 1;
}

/* On an idle machine, each busy writer gets one turn for each of ours. */
static void busy_writers_starve_no_one(void **state) {
    (void)state;
    pid_t writers[BUSY_WRITERS];
    for (size_t i = 0; i < BUSY_WRITERS; i++) {
        writers[i] = spawn(take_turns_for_ever, NULL);
    }
    while (*turns_taken < BUSY_WRITERS) {
        usleep(1000);
    }
    sn_turn turn = {0};
    int prompt_turns = 0;
    for (int i = 0; i < 20; i++) {
        unsigned before = *turns_taken;
        assert_true(open_and_take(&turn, PATIENT_MS));
        prompt_turns += *turns_taken - before <= BUSY_WRITERS + 1;
        sn_turn_give(&turn);
        usleep(5000);
    }
    assert_in_range(prompt_turns, 15, 20);
    sn_turn_close(&turn);
    for (size_t i = 0; i < BUSY_WRITERS; i++) {
        kill_and_reap(writers[i]);
    }
}

static int stop_in_turn(void *unused) {
    (void)unused;
    sn_turn turn = {0};
    return !open_and_take(&turn, PATIENT_MS) || raise(SIGSTOP);
}

static void wait_until_stopped(pid_t child) {
    int status;
    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    assert_true(WIFSTOPPED(status));
}

static void a_stopped_holder_is_a_time_out_and_a_killed_one_lets_go(void **state) {
    assert_ok(offer_range(*state, 0, 1));
    pid_t holder = spawn(stop_in_turn, NULL);
    wait_until_stopped(holder);
    seen_filter *hasty;
    assert_ok(seen_open(test_address,
                        &(seen_options){.size = sizeof(seen_options), .timeout_ms = SHORT_MS},
                        &hasty));
    assert_status(offer_range(hasty, 1, 1), SEEN_ERR_UNAVAILABLE);
    assert_ok(expect_waiting(test_address, 1, 1));
    kill_and_reap(holder);
    assert_ok(offer_range(hasty, 1, 1));
    seen_close(hasty);
}

/* Whether the file has a lock that is not that of `holder`. */
static bool is_anyone_waiting(const sn_turn *holder) {
    struct flock range = {.l_type = F_WRLCK};
    assert_int_equal(fcntl(holder->fd, F_OFD_GETLK, &range), 0);
    return range.l_type != F_UNLCK;
}

static void a_writer_that_is_stopped_in_the_line_is_passed(void **state) {
    sn_turn turn = {0};
    assert_true(open_and_take(&turn, PATIENT_MS));
    pid_t waiter = spawn(stop_in_turn, NULL);
    while (!is_anyone_waiting(&turn)) {
        usleep(1000);
    }
    assert_int_equal(kill(waiter, SIGSTOP), 0);
    wait_until_stopped(waiter);
    sn_turn_close(&turn);
    assert_ok(offer_range(*state, 0, 1));
    kill_and_reap(waiter);
}

static int stop(void *unused) {
    (void)unused;
    return raise(SIGSTOP);
}

static void a_child_of_fork_does_not_keep_its_parents_turn(void **state) {
    (void)state;
    sn_turn turn = {0};
    assert_true(open_and_take(&turn, PATIENT_MS));
    pid_t child = spawn(stop, NULL);
    wait_until_stopped(child);
    sn_turn_close(&turn);
    assert_true(open_and_take(&turn, SHORT_MS));
    sn_turn_close(&turn);
    kill_and_reap(child);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    turns_taken = shared_memory(sizeof *turns_taken);
    const struct CMUnitTest tests[] = {
        turn_test(busy_writers_starve_no_one),
        turn_test(a_stopped_holder_is_a_time_out_and_a_killed_one_lets_go),
        turn_test(a_writer_that_is_stopped_in_the_line_is_passed),
        turn_test(a_child_of_fork_does_not_keep_its_parents_turn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
