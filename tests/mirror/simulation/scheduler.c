/* Switches between the threads as the seed decides. The linker puts the functions at the end in the
 * place of the system's. A thread gives way only when it waits, or is about to lock a mutex. */
#include "scheduler.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "seen.h"
#include "support/testing.h"

enum {
    MAX_THREADS = 20,
    STACK_SIZE = 1 << 19,
    MAX_YIELDS = 5000000, /* in one run */
    MAX_TALLIES = 64
};

typedef struct thread {
    ucontext_t context;
    thread_fn *work; /* NULL if there is no such thread */
    void *argument;
    uint64_t wakes_at;
    const void *waits_for; /* a condition variable or a thread, which ends its sleep early */
} thread;

static thread threads[MAX_THREADS];
static char stacks[MAX_THREADS][STACK_SIZE];
static thread *running;
static ucontext_t outside;
static uint64_t present_seed, random_state, now, yields, tick_odds, switch_odds;
static bool has_failed;
uint64_t failed_runs;
bool tracing;

/* ---- Chance and time ---- */

uint64_t below(uint64_t bound) {
    return next_random(&random_state) % bound;
}

bool one_in(uint64_t odds) {
    return odds != 0 && below(odds) == 0;
}

uint64_t moment(void) {
    return ++now;
}

uint64_t unix_time_at(uint64_t when) {
    return UINT64_C(1800000000000) + when / MILLISECOND;
}

/* ---- Output ---- */

void trace(const char *format, ...) {
    if (tracing) {
        va_list arguments;
        va_start(arguments, format);
        printf("%6" PRIu64 " ms, thread %2td: ", now / MILLISECOND, running - threads);
        vprintf(format, arguments);
        putchar('\n');
        va_end(arguments);
    }
}

void violation(const char *format, ...) {
    char text[600];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    trace("VIOLATION: %s", text);
    if (!has_failed) {
        (void)fprintf(stderr, "seed %" PRIu64 ": %s\n", present_seed, text);
        has_failed = true;
        failed_runs++;
    }
}

static struct {
    const char *name;
    uint64_t count;
} tallies[MAX_TALLIES];

void tally(const char *name) {
    size_t i = 0;
    while (tallies[i].name != NULL && strcmp(tallies[i].name, name) != 0) {
        i++;
    }
    tallies[i].name = name;
    tallies[i].count++;
}

void print_tallies(void) {
    for (size_t i = 0; tallies[i].name != NULL; i++) {
        printf("%s\t%" PRIu64 "\n", tallies[i].name, tallies[i].count);
    }
}

/* ---- Threads ---- */

/* Usually the same thread goes on, and sometimes a random thread does. If the chosen thread is
 * asleep, a thread that wakes earlier runs instead. */
static void switch_threads(void) {
    now += one_in(tick_odds) ? MILLISECOND : 0;
    thread *next = running;
    if (next->wakes_at > now || one_in(switch_odds)) {
        size_t first = below(MAX_THREADS);
        next = &threads[first];
        for (size_t i = 1; i < MAX_THREADS && next->wakes_at > now; i++) {
            thread *other = &threads[(first + i) % MAX_THREADS];
            next = other->wakes_at < next->wakes_at ? other : next;
        }
    }
    if (next->wakes_at == NEVER || ++yields > MAX_YIELDS) {
        violation(next->wakes_at == NEVER ? "all threads wait for each other" : "it never ends");
        (void)fflush(stdout);
        _Exit(1);
    }
    now = next->wakes_at > now ? next->wakes_at : now;
    thread *previous = running;
    running = next;
    if (next != previous) {
        swapcontext(&previous->context, &next->context);
    }
}

/* Returns whether the thread was woken by `cause`. */
static bool sleep_until(uint64_t when, const void *cause) {
    running->wakes_at = when;
    running->waits_for = cause;
    switch_threads();
    bool was_woken = running->waits_for == NULL;
    running->waits_for = NULL;
    return was_woken;
}

static void wake_all(const void *cause) {
    for (thread *each = threads; each < threads + MAX_THREADS; each++) {
        if (each->waits_for == cause) {
            each->waits_for = NULL;
            each->wakes_at = now;
        }
    }
}

void yield_for(uint64_t milliseconds) {
    (void)sleep_until(now + milliseconds * MILLISECOND, NULL);
}

static void run_thread(void) {
    (void)running->work(running->argument);
    running->argument = running; /* says that it has ended */
    wake_all(running);
    if (running != threads) {
        (void)sleep_until(NEVER, NULL);
    }
}

static void prepare_context(size_t number) {
    ucontext_t *context = &threads[number].context;
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = stacks[number], .ss_size = STACK_SIZE};
    context->uc_link = &outside;
    makecontext(context, run_thread, 0);
}

static size_t start_thread(thread_fn *work, void *argument) {
    size_t number = 0;
    while (threads[number].work != NULL) {
        number++;
    }
    threads[number] = (thread){.work = work, .argument = argument};
    prepare_context(number);
    return number;
}

void scheduler_run(uint64_t seed, thread_fn *first) {
    present_seed = seed;
    random_state = seed << 32;
    now = 1000 * MILLISECOND;
    yields = 0;
    has_failed = false;
    tick_odds = 4 + below(60);
    switch_odds = 1 + below(16);
    for (thread *each = threads; each < threads + MAX_THREADS; each++) {
        *each = (thread){.wakes_at = NEVER};
    }
    running = &threads[start_thread(first, NULL)];
    swapcontext(&outside, &running->context);
}

/* ---- In place of the system ---- */

int create(pthread_t *id, const pthread_attr_t *attributes, thread_fn *work,
           void *argument) __asm__("__wrap_pthread_create");
int join(pthread_t id, void **result) __asm__("__wrap_pthread_join");
int lock(pthread_mutex_t *mutex) __asm__("__wrap_pthread_mutex_lock");
int wait_for(pthread_cond_t *condition, pthread_mutex_t *mutex) __asm__("__wrap_pthread_cond_wait");
int wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex,
               const struct timespec *deadline) __asm__("__wrap_pthread_cond_timedwait");
int signal_one(pthread_cond_t *condition) __asm__("__wrap_pthread_cond_signal");
int signal_all(pthread_cond_t *condition) __asm__("__wrap_pthread_cond_broadcast");
int read_clock(clockid_t clock, struct timespec *time) __asm__("__wrap_clock_gettime");
void sleep_us(uint64_t microseconds) __asm__("__wrap_sn_sleep_us");
seen_status draw(uint64_t *value) __asm__("__wrap_sn_random");

int create(pthread_t *id, const pthread_attr_t *attributes, thread_fn *work, void *argument) {
    (void)attributes;
    *id = (pthread_t)start_thread(work, argument);
    return 0;
}

int join(pthread_t id, void **result) {
    (void)result;
    thread *other = &threads[(size_t)id];
    while (other->argument != other) {
        (void)sleep_until(NEVER, other);
    }
    other->work = NULL;
    return 0;
}

int lock(pthread_mutex_t *mutex) {
    yield_for(0);
    if (pthread_mutex_trylock(mutex) != 0) {
        violation("a thread has given way while it has a mutex");
    }
    return 0;
}

int wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *deadline) {
    uint64_t when = NEVER;
    if (deadline != NULL) {
        when = ((uint64_t)deadline->tv_sec * 1000 + (uint64_t)deadline->tv_nsec / 1000000) *
               MILLISECOND;
    }
    pthread_mutex_unlock(mutex);
    bool was_woken = sleep_until(when, condition);
    (void)lock(mutex);
    return was_woken ? 0 : ETIMEDOUT;
}

int wait_for(pthread_cond_t *condition, pthread_mutex_t *mutex) {
    return wait_until(condition, mutex, NULL);
}

int signal_all(pthread_cond_t *condition) {
    wake_all(condition);
    return 0;
}

int signal_one(pthread_cond_t *condition) {
    return signal_all(condition);
}

int read_clock(clockid_t clock, struct timespec *time) {
    uint64_t ms = clock == CLOCK_REALTIME ? unix_time_at(now) : now / MILLISECOND;
    *time = (struct timespec){(time_t)(ms / 1000), (long)(ms % 1000 * 1000000)};
    return 0;
}

void sleep_us(uint64_t microseconds) {
    yield_for(microseconds / 1000);
}

seen_status draw(uint64_t *value) {
    *value = next_random(&random_state);
    return SEEN_OK;
}
