/* This file polls the queue for tasks, since seen_take never waits, and starts a job for each. */
#include "run/queue_feeder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/signals.h"
#include "input/hashes.h"
#include "run/tend.h"

enum {
    PUT_BACK_GRACE_MS = 1000,
    /* The pause after a take that finds nothing starts short and doubles, so that an entry with a
     * short back-off is not kept waiting for long. */
    FIRST_PAUSE_MS = 10,
    MAX_PAUSE_MS = 500
};

/* This is one call of seen_take, and what it found. */
typedef struct take_call {
    const job_pool *pool;
    seen_task *tasks;
    size_t count;
    bool queue_is_drained; /* --drain was given, and no entry is waiting, delayed or running */
} take_call;

typedef enum take_outcome {
    TOOK_TASKS,
    TOOK_NOTHING,
    QUEUE_IS_DRAINED
} take_outcome;

/* This is the filter_call_fn that takes a task for each free slot. Its context is a take_call. */
static seen_status take_tasks(void *context, seen_filter *filter) {
    take_call *call = context;
    const job_pool *pool = call->pool;
    seen_terms policy = given_policy(pool->settings);
    seen_status status =
        seen_take(filter, pool_count_free_slots(pool), &policy, &call->tasks, &call->count);
    if (status == SEEN_OK && pool->settings->drain && call->count == 0 && pool->busy_slots == 0) {
        seen_queue_info info = {.size = sizeof info};
        status = seen_inspect_queue(filter, &info, NULL, NULL);
        call->queue_is_drained =
            status == SEEN_OK && info.waiting + info.delayed + info.running == 0;
    }
    return status;
}

/* A program may have offered an infohash as 20 raw bytes. Its job gets hex digits instead. */
static void start_task(job_pool *pool, seen_task task, uint64_t taken_ms) {
    char hex[2 * RAW_INFOHASH_SIZE + 1];
    if (pool->caller.target.info.type == SEEN_TYPE_INFOHASH &&
        task.item.size == RAW_INFOHASH_SIZE) {
        for (size_t i = 0; i < RAW_INFOHASH_SIZE; i++) {
            (void)snprintf(hex + 2 * i, 3, "%02x", ((const uint8_t *)task.item.data)[i]);
        }
        bool payload_is_item = task.payload.size == RAW_INFOHASH_SIZE &&
                               memcmp(task.payload.data, task.item.data, RAW_INFOHASH_SIZE) == 0;
        task.item = (seen_item){hex, sizeof hex - 1};
        if (payload_is_item) {
            task.payload = task.item;
        }
    }
    pool_start_task(pool, &task, taken_ms);
}

/* A take may fail after some masters have handed out tasks, or a signal may come during it. If
 * those leases were left to run out, each entry would be suspected of killing this worker. */
static void put_back_unstarted(const take_call *call) {
    static seen_answer answers[MAX_JOBS];
    const job_pool *pool = call->pool;
    signals_enter_call(pool->caller.abandon, pool->caller.context, PUT_BACK_GRACE_MS);
    (void)seen_put_back(pool->caller.target.filter, call->tasks, call->count, answers);
    signals_leave_call();
}

/* A take gives up the entries whose last attempt ended in a death. No failed job tells of those. */
static void report_deaths(job_pool *pool) {
    seen_counters now = {.size = sizeof now};
    if (seen_get_counters(pool->caller.target.filter, &now) != SEEN_OK ||
        now.given_up_for_deaths <= pool->counts.given_up_for_deaths) {
        return;
    }
    uint64_t fresh = now.given_up_for_deaths - pool->counts.given_up_for_deaths;
    say("warning: gave up %s whose worker kept dying, or whose lease kept running out; see 'seen "
        "queue list'",
        format_entries(fresh).text);
    pool->counts.given_up_for_deaths = now.given_up_for_deaths;
}

static take_outcome fill_free_slots(job_pool *pool) {
    take_call call = {.pool = pool};
    uint64_t taken_ms = clock_ms();
    pool_try_call(pool, take_tasks, &call);
    report_deaths(pool);
    bool may_start = !pool_is_cut_short(pool);
    if (!may_start && call.count > 0) {
        put_back_unstarted(&call);
    }
    for (size_t i = 0; i < call.count && may_start; i++) {
        start_task(pool, call.tasks[i], taken_ms);
    }
    free(call.tasks);
    if (call.queue_is_drained) {
        return QUEUE_IS_DRAINED;
    }
    return call.count > 0 ? TOOK_TASKS : TOOK_NOTHING;
}

void feed_from_queue(job_pool *pool) {
    uint64_t pause_ms = 0;
    while (!pool_is_stopping(pool)) {
        uint64_t next_take_ms = UINT64_MAX; /* with every slot busy, wait for a job to end */
        if (pool_count_free_slots(pool) > 0) {
            take_outcome outcome = fill_free_slots(pool);
            if (outcome == QUEUE_IS_DRAINED) {
                outage_end(&pool->caller.target.outage); /* every master has just answered */
                return;
            }
            if (pool_is_stopping(pool)) {
                return;
            }
            pause_ms = outcome == TOOK_TASKS ? 0 : MIN(2 * pause_ms + FIRST_PAUSE_MS, MAX_PAUSE_MS);
            next_take_ms = clock_ms() + pause_ms;
        }
        pool_wait(pool, -1, next_take_ms);
        size_t busy_before = pool->busy_slots;
        pool_tend(pool);
        if (pool->busy_slots < busy_before) { /* a job that has just failed may be due again soon */
            pause_ms = 0;
        }
    }
}
