/* Switches between the workers' coroutines as the seed decides, and replaces the library's clock,
 * sleep and randomness. */
#include "scheduler.h"

#include <inttypes.h>
#include <stdio.h>
#include <ucontext.h>

#include "seen.h"
#include "support/testing.h"

typedef struct coroutine {
    ucontext_t context;
    uint64_t wakes_at;
    char stack[1 << 20];
} coroutine;

static coroutine coroutines[WORKERS];
static ucontext_t between_steps;
static void (*job)(int worker);
static int running = WORKERS;
static int last;
static uint64_t random_state, now, tick_odds, switch_odds;
bool tracing;

uint64_t below(uint64_t bound) {
    return next_random(&random_state) % bound;
}

bool one_in(uint64_t odds) {
    return odds != 0 && below(odds) == 0;
}

uint64_t moment(void) {
    return ++now;
}

int running_worker(void) {
    return running;
}

void trace(const char *format, ...) {
    if (tracing) {
        va_list arguments;
        va_start(arguments, format);
        printf("%6" PRIu64 " ms %*s%d: ", now / MILLISECOND, 4 * running, "", running);
        vprintf(format, arguments);
        putchar('\n');
        va_end(arguments);
    }
}

static void run(void) {
    job(running);
    coroutines[running].wakes_at = UINT64_MAX;
}

void scheduler_start(uint64_t seed, void (*work)(int worker)) {
    random_state = seed << 32;
    now = 1000 * MILLISECOND;
    tick_odds = 1 + below(16);
    switch_odds = 1 + below(8);
    last = 0;
    job = work;
    for (coroutine *each = coroutines; each < coroutines + WORKERS; each++) {
        getcontext(&each->context);
        each->context.uc_stack = (stack_t){.ss_sp = each->stack, .ss_size = sizeof each->stack};
        each->context.uc_link = &between_steps;
        makecontext(&each->context, run, 0);
        each->wakes_at = 0;
    }
}

/* Usually the same worker goes on, and sometimes a random worker does. If the chosen worker is
 * asleep, a worker that wakes earlier runs instead. */
bool scheduler_step(void) {
    now += one_in(tick_odds) ? MILLISECOND : 0;
    int next = one_in(switch_odds) ? (int)below(WORKERS) : last;
    for (int i = 0, first = next; i < WORKERS && coroutines[next].wakes_at > now; i++) {
        int other = (first + i) % WORKERS;
        next = coroutines[other].wakes_at < coroutines[next].wakes_at ? other : next;
    }
    if (coroutines[next].wakes_at == UINT64_MAX) {
        return false;
    }
    now = coroutines[next].wakes_at > now ? coroutines[next].wakes_at : now;
    running = last = next;
    swapcontext(&between_steps, &coroutines[next].context);
    running = WORKERS;
    return true;
}

void yield_for(uint64_t milliseconds) {
    if (running == WORKERS) {
        now += milliseconds * MILLISECOND;
        return;
    }
    coroutines[running].wakes_at = now + milliseconds * MILLISECOND;
    swapcontext(&coroutines[running].context, &between_steps);
}

/* ---- In place of util/system.h ---- */

uint64_t steady_ms(void) __asm__("__wrap_sn_steady_ms");
void sleep_us(uint64_t microseconds) __asm__("__wrap_sn_sleep_us");
seen_status draw(uint64_t *value) __asm__("__wrap_sn_random");
uint64_t available_memory(void) __asm__("__wrap_sn_available_memory");

uint64_t steady_ms(void) {
    return now / MILLISECOND;
}

void sleep_us(uint64_t microseconds) {
    yield_for(microseconds / 1000);
}

seen_status draw(uint64_t *value) {
    *value = next_random(&random_state);
    return SEEN_OK;
}

uint64_t available_memory(void) {
    return UINT64_MAX;
}
