/* Timed waits and leases while the library reads a wall clock that is an hour off the kernel's, as
 * it is when the clock is set just after the reading. The linker sends the library's calls here. */
#include <netdb.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "support/filters.h"

enum {
    SHORT_MS = 200,
    LONG_MS = 8000
};

static const int skews[] = {-3600, 3600};
static const char loopback[] = "127.0.0.1";
static const char slow_host[] = "slow.invalid";

static atomic_int skew;
static atomic_int stall_ms;
static atomic_int stalls_begun;
static atomic_int stalls_ended;
static _Thread_local bool stalls_in_fstat;

static int64_t steady_ms(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* It always ends, so a wait that would hang fails its test instead. */
static void stall(void) {
    int64_t began = steady_ms();
    stalls_begun++;
    while (steady_ms() < began + stall_ms) {
        usleep(1000);
    }
    stalls_ended++;
}

static void end_stalls(void) {
    stall_ms = 0;
    while (stalls_ended < stalls_begun) {
        usleep(1000);
    }
}

static void prepare(int skew_s, int milliseconds) {
    end_stalls();
    stalls_begun = 0;
    stalls_ended = 0;
    stall_ms = milliseconds;
    skew = skew_s;
}

int __real_clock_gettime(clockid_t clock, struct timespec *now);
int __wrap_clock_gettime(clockid_t clock, struct timespec *now);
int __wrap_clock_gettime(clockid_t clock, struct timespec *now) {
    int result = __real_clock_gettime(clock, now);
    if (result == 0 && clock == CLOCK_REALTIME) {
        now->tv_sec += skew;
    }
    return result;
}

/* An add examines its file under the lock, so a slow disk keeps the lock held. Which of the two
 * names it calls depends on the size of off_t. */
#define WRAP_FSTAT(name)                                                                           \
    int __real_##name(int fd, void *file);                                                         \
    int __wrap_##name(int fd, void *file);                                                         \
    int __wrap_##name(int fd, void *file) {                                                        \
        if (stalls_in_fstat) {                                                                     \
            stalls_in_fstat = false;                                                               \
            stall();                                                                               \
        }                                                                                          \
        return __real_##name(fd, file);                                                            \
    }
WRAP_FSTAT(fstat)
WRAP_FSTAT(fstat64)

/* Only numbers reach the real one, so nothing is sent to a name server. */
int __real_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **found);
int __wrap_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **found);
int __wrap_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **found) {
    struct addrinfo numeric = *hints;
    numeric.ai_flags |= AI_NUMERICHOST;
    if (!(hints->ai_flags & AI_NUMERICHOST) && strcmp(host, slow_host) == 0) {
        stall();
        host = loopback;
    }
    return __real_getaddrinfo(host, port, &numeric, found);
}

typedef struct outcome {
    seen_status status;
    int64_t waited_ms;
    bool outlasted_stall;
} outcome;

static outcome outcome_of(seen_status status, int64_t began) {
    outcome result = {status, steady_ms() - began, stalls_ended > 0};
    end_stalls();
    return result;
}

static seen_options waiting(uint32_t timeout_ms) {
    seen_options options = creation_options(1000, EXACT);
    options.timeout_ms = timeout_ms;
    return options;
}

static void *add_slowly(void *filter) {
    seen_answer answer;
    stalls_in_fstat = true;
    return seen_add_one(filter, "slow", 4, &answer) == SEEN_OK ? filter : NULL;
}

static outcome add_behind_a_slow_thread(uint32_t timeout_ms) {
    seen_options options = waiting(timeout_ms);
    seen_filter *filter;
    assert_ok(seen_open(test_address, &options, &filter));
    pthread_t holder;
    assert_int_equal(pthread_create(&holder, NULL, add_slowly, filter), 0);
    for (int waited = 0; waited < LONG_MS && stalls_begun == 0; waited++) {
        usleep(1000);
    }
    seen_answer answer;
    int64_t began = steady_ms();
    outcome result = outcome_of(seen_add_one(filter, "next", 4, &answer), began);
    void *added;
    assert_int_equal(pthread_join(holder, &added), 0);
    assert_non_null(added);
    seen_close(filter);
    return result;
}

static outcome open_by_a_slow_name(uint32_t timeout_ms) {
    const char *host = strstr(test_address, loopback);
    assert_non_null(host);
    char address[1024];
    (void)snprintf(address, sizeof address, "redis://%s%s", slow_host, host + strlen(loopback));
    seen_options options = waiting(timeout_ms);
    seen_filter *filter = NULL;
    int64_t began = steady_ms();
    outcome result = outcome_of(seen_open(address, &options, &filter), began);
    seen_close(filter);
    return result;
}

static outcome (*wait_for_stall)(uint32_t timeout_ms);

static void a_wait_outlasts_a_short_stall(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(skews); i++) {
        prepare(skews[i], SHORT_MS);
        assert_ok(wait_for_stall(LONG_MS).status);
        assert_true(stalls_begun > 0);
    }
}

static void a_wait_times_out_in_a_long_stall(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(skews); i++) {
        prepare(-skews[i], LONG_MS);
        outcome result = wait_for_stall(SHORT_MS);
        assert_false(result.outlasted_stall);
        assert_status(result.status, SEEN_ERR_UNAVAILABLE);
        assert_non_null(strstr(seen_last_error(), "timed out"));
        assert_true(result.waited_ms >= SHORT_MS / 2);
    }
}

static size_t count_taken(seen_filter *filter) {
    seen_task *tasks;
    size_t count;
    assert_ok(seen_take(filter, 9, NULL, &tasks, &count));
    free(tasks);
    return count;
}

/* A queue beside a file goes by this clock. A queue in Redis must not be affected by it either. */
static void a_jump_neither_ends_a_lease_nor_prolongs_a_delay(void **state) {
    (void)state;
    prepare(0, 0);
    seen_filter *worker = create_filter(test_address, 1000, EXACT);
    seen_answer answer;
    assert_ok(seen_offer(worker, &(seen_item){"running", 7}, NULL, 1, NULL, &answer));
    assert_int_equal(count_taken(worker), 1);
    skew = 3600;
    seen_filter *newcomer = create_filter(test_address, 1000, EXACT);
    assert_int_equal(count_taken(newcomer) + count_taken(worker), 0);

    seen_terms soon = {.size = sizeof soon, .delay_ms = 20};
    assert_ok(seen_offer(worker, &(seen_item){"delayed", 7}, NULL, 1, &soon, &answer));
    skew = -3600;
    usleep(30000);
    assert_int_equal(count_taken(newcomer), 1);
    seen_close(newcomer);
    seen_close(worker);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    /* Memory has a file's lock, but makes no call under it that could be stalled. */
    if (!address_is_shared()) {
        test_address = "wall-clock.seen";
    }
    bool remote = strncmp(test_address, "redis://", strlen("redis://")) == 0;
    wait_for_stall = remote ? open_by_a_slow_name : add_behind_a_slow_thread;
    const struct CMUnitTest tests[] = {
        filter_test(a_wait_outlasts_a_short_stall), filter_test(a_wait_times_out_in_a_long_stall),
        filter_test(a_jump_neither_ends_a_lease_nor_prolongs_a_delay)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
