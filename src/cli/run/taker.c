#include "run/taker.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/signals.h"

enum {
    PUT_BACK_GRACE_MS = 1000,
    CATCH_UP_MS = 250
};

/* The pause after a take that finds nothing doubles, so that short back-offs stay short. */
enum {
    FIRST_PAUSE_MS = 10,
    LONGEST_PAUSE_MS = 500
};

typedef struct taker {
    const claims *held;
    seen_task *tasks;
    size_t count;
    bool drained;
} taker;

static seen_status take(void *context, seen_filter *filter, const batch *lines) {
    (void)lines;
    taker *self = context;
    const settings *given = self->held->settings;
    seen_terms terms = queue_terms(given);
    seen_status status =
        seen_take(filter, given->jobs - self->held->busy, &terms, &self->tasks, &self->count);
    if (status == SEEN_OK && given->drain && self->count == 0 && self->held->busy == 0) {
        seen_queue_info info = {.size = sizeof info};
        status = seen_inspect_queue(filter, &info, NULL, NULL);
        self->drained = status == SEEN_OK && info.waiting + info.delayed + info.running == 0;
    }
    return status;
}

/* A program may have offered an infohash as 20 raw bytes, and a job needs text. */
static void start_task(claims *held, seen_task task, uint64_t asked_ms) {
    char hex[2 * INFOHASH_SIZE + 1];
    if (held->asker.store.info.type == SEEN_TYPE_INFOHASH && task.item.size == INFOHASH_SIZE) {
        for (size_t i = 0; i < INFOHASH_SIZE; i++) {
            (void)snprintf(hex + 2 * i, 3, "%02x", ((const uint8_t *)task.item.data)[i]);
        }
        bool is_own_payload = task.payload.size == INFOHASH_SIZE &&
                              memcmp(task.payload.data, task.item.data, INFOHASH_SIZE) == 0;
        task.item = (seen_item){hex, sizeof hex - 1};
        task.payload = is_own_payload ? task.item : task.payload;
    }
    claims_start_task(held, &task, asked_ms);
}

/* A take may fail after some masters have handed out tasks. Left to run out, each would lose an
 * attempt that was never made. */
static void put_back_unstarted(const taker *self) {
    static seen_answer answers[MAX_JOBS];
    const asker *link = &self->held->asker;
    signals_enter_call(link->abandon, link->context, PUT_BACK_GRACE_MS);
    (void)seen_put_back(link->store.filter, self->tasks, self->count, answers);
    signals_leave_call();
}

/* One try, so that jobs are still tended while a Cluster lacks a master. */
static void try_once(claims *held, line_action action) {
    held->asker.action = &action;
    held->request.count = 0;
    held->store_failed = !asker_try(&held->asker, &held->request);
    held->asker.action = NULL;
    store_refresh(&held->asker.store);
}

static taker fill_slots(claims *held) {
    taker self = {.held = held};
    uint64_t asked_ms = clock_ms();
    try_once(held, (line_action){.ask = take, .context = &self});
    if (held->store_failed && self.count > 0) {
        put_back_unstarted(&self);
    }
    for (size_t i = 0; i < self.count && !held->store_failed; i++) {
        start_task(held, self.tasks[i], asked_ms);
    }
    free(self.tasks);
    return (taker){.count = self.count, .drained = self.drained};
}

static seen_status ask_every_master(void *context, seen_filter *filter, const batch *lines) {
    (void)context;
    (void)lines;
    return seen_inspect_queue(filter, &(seen_queue_info){.size = sizeof(seen_queue_info)}, NULL,
                              NULL);
}

static void catch_up(claims *held) {
    claims_catch_up(held);
    if (!claims_cut_short(held)) {
        try_once(held, (line_action){.ask = ask_every_master});
        asker_review(&held->asker);
    }
}

void take_from_queue(claims *held) {
    outage *trouble = &held->asker.store.outage;
    uint64_t pause_ms = 0;
    uint64_t catch_up_at_ms = 0;
    while (!claims_cut_short(held)) {
        uint64_t until_ms = UINT64_MAX;
        if (held->busy < held->settings->jobs) {
            taker found = fill_slots(held);
            if (found.drained) {
                outage_end(trouble); /* every master has just answered */
                return;
            }
            if (claims_cut_short(held)) {
                return;
            }
            pause_ms = found.count > 0 ? 0 : MIN(2 * pause_ms + FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
            until_ms = clock_ms() + pause_ms;
        }
        claims_wait(held, -1, trouble->ongoing ? MIN(until_ms, catch_up_at_ms) : until_ms);
        size_t busy = held->busy;
        claims_tend(held);
        if (trouble->ongoing && clock_ms() >= catch_up_at_ms) {
            catch_up(held);
            catch_up_at_ms = clock_ms() + CATCH_UP_MS;
        }
        pause_ms = held->busy < busy ? 0 : pause_ms;
    }
}
