#include "run/taker.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/signals.h"

enum {
    PUT_BACK_GRACE_MS = 1000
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
    if (held->asker.target.info.type == SEEN_TYPE_INFOHASH && task.item.size == INFOHASH_SIZE) {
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
    (void)seen_put_back(link->target.filter, self->tasks, self->count, answers);
    signals_leave_call();
}

static taker fill_slots(claims *held) {
    taker self = {.held = held};
    uint64_t asked_ms = clock_ms();
    claims_try_once(held, (line_action){.ask = take, .context = &self});
    if (held->store_failed && self.count > 0) {
        put_back_unstarted(&self);
    }
    for (size_t i = 0; i < self.count && !held->store_failed; i++) {
        start_task(held, self.tasks[i], asked_ms);
    }
    free(self.tasks);
    return (taker){.count = self.count, .drained = self.drained};
}

void take_from_queue(claims *held) {
    uint64_t pause_ms = 0;
    while (!claims_cut_short(held)) {
        uint64_t until_ms = UINT64_MAX;
        if (held->busy < held->settings->jobs) {
            taker found = fill_slots(held);
            if (found.drained) {
                outage_end(&held->asker.target.outage); /* every master has just answered */
                return;
            }
            if (claims_cut_short(held)) {
                return;
            }
            pause_ms = found.count > 0 ? 0 : MIN(2 * pause_ms + FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
            until_ms = clock_ms() + pause_ms;
        }
        claims_wait(held, -1, until_ms);
        size_t busy = held->busy;
        claims_tend(held);
        pause_ms = held->busy < busy ? 0 : pause_ms;
    }
}
