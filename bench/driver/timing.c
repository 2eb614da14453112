/* The timed loop. Items are made, and answers judged, outside it. */
#include "driver.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct worker {
    const run *plan;
    void *handle;
    pthread_barrier_t *start;
    const seen_item *items;
    uint64_t begin, end; /* its places in the stream; `end` moves to where it stopped */
    uint64_t *latencies;
    uint64_t batches, reported_new, started_ns, ended_ns;
} worker;

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static void *work(void *argument) {
    worker self = *(worker *)argument; /* a copy, so that workers share no cache line */
    const run *plan = self.plan;
    uint64_t place = self.begin;
    pthread_barrier_wait(self.start);
    self.started_ns = self.ended_ns = now_ns();
    while (place < self.end && self.ended_ns - self.started_ns < plan->limit_ms * 1000000) {
        uint64_t count = least(plan->batch, self.end - place);
        uint64_t before = self.ended_ns;
        self.reported_new += plan->call(self.handle, self.items + place, count);
        self.ended_ns = now_ns();
        self.latencies[self.batches++] = self.ended_ns - before;
        place += count;
    }
    self.end = place;
    *(worker *)argument = self;
    return NULL;
}

static int compare(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* `latencies` is the array that the workers' own are parts of. */
static timing summarise(const run *plan, const worker *workers, uint64_t *latencies) {
    timing total = {0};
    uint64_t started_ns = UINT64_MAX;
    uint64_t ended_ns = 0;
    uint64_t batches = 0;
    for (const worker *each = workers; each < workers + plan->workers; each++) {
        for (uint64_t place = each->begin; place < each->end; place++) {
            total.fresh += !is_repeat(&plan->source, place);
        }
        total.items += each->end - each->begin;
        total.reported_new += each->reported_new;
        started_ns = least(started_ns, each->started_ns);
        ended_ns = each->ended_ns > ended_ns ? each->ended_ns : ended_ns;
        memmove(latencies + batches, each->latencies, each->batches * sizeof *latencies);
        batches += each->batches;
    }
    qsort(latencies, batches, sizeof *latencies, compare);
    total.elapsed_ns = ended_ns - started_ns;
    total.p50_ns = latencies[batches / 2];
    total.p99_ns = latencies[batches * 99 / 100];
    return total;
}

static void run_workers(worker *workers, unsigned count) {
    pthread_t threads[MAX_WORKERS];
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, count);
    for (unsigned i = 0; i < count; i++) {
        workers[i].start = &start;
        int error = pthread_create(&threads[i], NULL, work, &workers[i]);
        if (error != 0) {
            die("cannot start a worker", strerror(error));
        }
    }
    for (unsigned i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        workers[i].start = NULL;
    }
    pthread_barrier_destroy(&start);
}

timing time_run(const run *plan, void *const handles[MAX_WORKERS]) {
    char *text = allocate(plan->count, ITEM_SIZE);
    seen_item *items = allocate(plan->count, sizeof *items);
    for (uint64_t place = 0; place < plan->count; place++) {
        write_item(&plan->source, place, text + place * ITEM_SIZE);
        items[place] = (seen_item){text + place * ITEM_SIZE, ITEM_SIZE};
    }

    uint64_t batches_each = plan->count / plan->workers / plan->batch + 2;
    uint64_t *latencies = allocate(batches_each * plan->workers, sizeof *latencies);
    worker workers[MAX_WORKERS] = {0};
    for (uint64_t i = 0; i < plan->workers; i++) {
        workers[i] = (worker){.plan = plan,
                              .handle = handles[i],
                              .items = items,
                              .begin = plan->count * i / plan->workers,
                              .end = plan->count * (i + 1) / plan->workers,
                              .latencies = latencies + batches_each * i};
    }
    run_workers(workers, (unsigned)plan->workers);

    timing total = summarise(plan, workers, latencies);
    free(latencies);
    free(items);
    free(text);
    return total;
}
