/* The timed loop. Items are made, and answers judged, outside it. */
#include "driver.h"

#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

enum {
    ITEMS_PER_LOOK = 100 /* at the clock, which costs as much as a quick call */
};

uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static timing feed(const run *plan, void *handle, const seen_item *items) {
    timing took = {.started_ns = now_ns()};
    while (took.items < plan->count && took.elapsed_ns < plan->limit_ms * 1000000) {
        for (uint64_t end = MIN(plan->count, took.items + ITEMS_PER_LOOK); took.items < end;) {
            uint64_t count = MIN(plan->batch, plan->count - took.items);
            took.reported_new += plan->call(handle, items + took.items, count);
            took.items += count;
        }
        uint64_t elapsed_ns = now_ns() - took.started_ns;
        took.longest_ns = MAX(took.longest_ns, elapsed_ns - took.elapsed_ns);
        took.elapsed_ns = elapsed_ns;
    }
    return took;
}

timing time_run(const run *plan, void *handle, void (*when_ready)(void)) {
    char *text = allocate(plan->count, ITEM_SIZE);
    seen_item *items = allocate(plan->count, sizeof *items);
    for (uint64_t i = 0; i < plan->count; i++) {
        write_item(&plan->source, plan->begin + i, text + i * ITEM_SIZE);
        items[i] = (seen_item){text + i * ITEM_SIZE, ITEM_SIZE};
    }
    when_ready();
    timing took = feed(plan, handle, items);
    for (uint64_t i = 0; i < took.items; i++) {
        took.fresh += !is_repeat(&plan->source, plan->begin + i);
    }
    free(items);
    free(text);
    return took;
}
