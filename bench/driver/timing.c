/* The timed loop. Items are made, and answers judged, outside it. */
#include "driver.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

enum {
    ITEMS_PER_LOOK = 100 /* at the clock, which costs as much as a quick call */
};

/* The part of a run that one thread takes. */
typedef struct share {
    run plan;
    void *handle;
    const seen_item *items;
    uint64_t fresh; /* among all of `items` */
    pthread_barrier_t *start;
    pthread_t thread;
    timing took;
} share;

uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

void sleep_until(uint64_t due_ns) {
    if (due_ns > now_ns()) {
        struct timespec due = {(time_t)(due_ns / 1000000000), (long)(due_ns % 1000000000)};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
    }
}

static timing feed(const run *plan, void *handle, const seen_item *items) {
    timing took = {.started_ns = now_ns()};
    while (took.items < plan->count && took.elapsed_ns < plan->limit_ms * 1000000) {
        for (uint64_t end = MIN(plan->count, took.items + ITEMS_PER_LOOK); took.items < end;) {
            uint64_t count = MIN(plan->batch, plan->count - took.items);
            if (plan->item_ns != 0) {
                sleep_until(plan->due_ns + took.items * plan->item_ns);
            }
            took.reported_new += plan->call(handle, items + took.items, count);
            took.items += count;
        }
        uint64_t elapsed_ns = now_ns() - took.started_ns;
        took.longest_ns = MAX(took.longest_ns, elapsed_ns - took.elapsed_ns);
        took.elapsed_ns = elapsed_ns;
    }
    return took;
}

static void *feed_share(void *context) {
    share *self = context;
    pthread_barrier_wait(self->start);
    self->took = feed(&self->plan, self->handle, self->items);
    return NULL;
}

static uint64_t count_fresh(const run *plan, uint64_t count) {
    uint64_t fresh = 0;
    for (uint64_t i = 0; i < count; i++) {
        fresh += !is_repeat(&plan->source, plan->begin + i);
    }
    return fresh;
}

/* The items last until the next run. The harness counts the CPU time that follows a run as the
 * subject's work, so that is no time to free them. */
static const seen_item *make_items(const run *plan) {
    static seen_item *items;
    free(items);
    items = allocate(plan->count, sizeof *items + ITEM_SIZE);
    char *text = (char *)(items + plan->count);
    for (uint64_t i = 0; i < plan->count; i++) {
        write_item(&plan->source, plan->begin + i, text + i * ITEM_SIZE);
        items[i] = (seen_item){text + i * ITEM_SIZE, ITEM_SIZE};
    }
    return items;
}

static timing add_up(const share *shares, size_t count) {
    timing all = {.started_ns = UINT64_MAX};
    uint64_t ended_ns = 0;
    for (const share *each = shares; each < shares + count; each++) {
        const timing *took = &each->took;
        all.items += took->items;
        all.fresh +=
            took->items == each->plan.count ? each->fresh : count_fresh(&each->plan, took->items);
        all.reported_new += took->reported_new;
        all.started_ns = MIN(all.started_ns, took->started_ns);
        all.longest_ns = MAX(all.longest_ns, took->longest_ns);
        ended_ns = MAX(ended_ns, took->started_ns + took->elapsed_ns);
    }
    all.elapsed_ns = ended_ns - all.started_ns;
    return all;
}

timing time_run(const run *plan, void *const *handles, size_t threads, void (*when_ready)(void)) {
    const seen_item *items = make_items(plan);
    share shares[MOST_THREADS];
    pthread_barrier_t start;
    if (threads == 0 || pthread_barrier_init(&start, NULL, (unsigned)threads) != 0) {
        die("a run", "cannot have so many threads");
    }
    for (size_t i = 0; i < threads; i++) {
        uint64_t from = plan->count * i / threads;
        share *each = &shares[i];
        *each =
            (share){.plan = *plan, .handle = handles[i], .items = items + from, .start = &start};
        each->plan.begin += from;
        each->plan.count = plan->count * (i + 1) / threads - from;
        each->fresh = count_fresh(&each->plan, each->plan.count);
        if (i > 0 && pthread_create(&each->thread, NULL, feed_share, each) != 0) {
            die("a run", "cannot start a thread");
        }
    }
    when_ready();
    feed_share(&shares[0]);
    for (size_t i = 1; i < threads; i++) {
        pthread_join(shares[i].thread, NULL);
    }
    pthread_barrier_destroy(&start);
    return add_up(shares, threads);
}
