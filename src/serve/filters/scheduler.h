/* The scheduler takes the clients' operations, groups them into calls, and has threads run those.
 * Its functions must be called on the event loop's thread. */
#ifndef SEEN_SERVE_FILTERS_SCHEDULER_H
#define SEEN_SERVE_FILTERS_SCHEDULER_H

#include "filters/table.h"
#include "filters/threads.h"
#include "statistics.h"
#include "wins/kept.h"

typedef struct scheduler {
    const serve_config *config;
    uv_loop_t *loop;
    kept_wins *kept;
    statistics *statistics;
    known_filters known;
    thread_pool pool;

    filter_table table;
    filter_list ready;   /* the filters that wait for a thread */
    filter_list watched; /* those whose offers are to be checked, the soonest first */
} scheduler;

/* Starts a zeroed scheduler. Returns false, having logged the cause, if it cannot start. */
bool scheduler_start(scheduler *self, const serve_config *config, uv_loop_t *loop, kept_wins *kept,
                     statistics *counts);

/* Queues the waiter's operation. The submission that it returns is valid until the waiter's on_done
 * runs, or until it is abandoned. Returns NULL if the operation has failed at once; the operation
 * then has its outcome, and on_done does not run. */
submission *scheduler_submit(scheduler *self, const waiter *client);

/* Returns how many items the submission's filter has yet to answer, the submission's included. */
size_t submission_pending_items(const submission *self);

/* Returns whether the submission's filter is being created, or its mirror is being loaded. */
bool submission_is_preparing(const submission *self);

/* Stops waiting for a submission, whose on_done then never runs. If its call has begun, the call
 * goes on: its wins are kept, and any tasks that it takes are put back. Otherwise the operation is
 * cancelled. Returns whether the call had begun. */
bool submission_abandon(submission *self);

/* Starts the checks of offers that are due, so that even an idle filter finds a rollback; see
 * offers.h. Call it ten times a second. */
void scheduler_tick(scheduler *self);

/* Closes the filters and ends the threads. Every call must have finished. */
void scheduler_stop(scheduler *self);

#endif
