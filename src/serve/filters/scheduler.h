/* The scheduler takes the clients' operations, groups them into calls, and has threads run those.
 * It keeps a bounded number of filters open. Except for scheduler_list_known, its functions must be
 * called on the event loop's thread. */
#ifndef SEEN_SERVE_FILTERS_SCHEDULER_H
#define SEEN_SERVE_FILTERS_SCHEDULER_H

#include "filters/threads.h"
#include "statistics.h"
#include "wins/kept.h"

typedef TAILQ_HEAD(filter_list, served_filter) filter_list;

typedef struct scheduler {
    const serve_config *config;
    uv_loop_t *loop;
    kept_wins *kept;
    statistics *statistics;
    known_filters known;
    thread_pool pool;

    void *filters;     /* a tsearch tree of served_filter, by key */
    filter_list ready; /* the filters that wait for a thread */
    filter_list open;  /* those with a handle that no call is using, least recently used first */

    /* These decide when to close a filter, and which. */
    uint64_t open_mirror_bytes; /* of the filters in `open` */
    uint64_t mirror_budget;
    unsigned short random[3]; /* the state of nrand48 */

    /* The event loop holds this mutex to change the tree or a filter's `is_known`. Any other thread
     * holds it to read them. */
    uv_mutex_t mutex;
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

/* Pushes the keys of the known filters onto a stack of names. Any thread may call it. */
void scheduler_list_known(scheduler *self, buffer *names);

/* Closes the filters and ends the threads. Every call must have finished. */
void scheduler_stop(scheduler *self);

#endif
