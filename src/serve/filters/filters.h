/* The filters in use: a queue of tasks for each, and a bounded set of handles and of threads. */
#ifndef SEEN_SERVE_FILTERS_FILTERS_H
#define SEEN_SERVE_FILTERS_FILTERS_H

#include "filters/worker.h"
#include "wins/kept.h"

enum {
    MAX_WORKERS = 64,
    MAX_OPEN_FILTERS = 256
};

typedef TAILQ_HEAD(entry_list, filter_entry) entry_list;

typedef struct filters {
    const serve_config *config;
    uv_loop_t *loop;
    kept_wins *kept;
    met_filters met;
    void *by_name;      /* a tsearch tree of entries */
    entry_list ready;   /* those that wait for a worker */
    entry_list resting; /* those with a handle that no call is using, least recently used first */
    size_t resting_count;
    uv_mutex_t mutex; /* held to change the tree or an `existed`, and by filters_name_met */

    worker workers[MAX_WORKERS];
    size_t worker_count;
    worker *idle[MAX_WORKERS];
    size_t idle_count;

    uint64_t calls;
    uint64_t items;
    uint64_t repeats;
    uint64_t fallback_repeats;
} filters;

/* On false it has logged the cause. */
bool filters_start(filters *self, const serve_config *config, uv_loop_t *loop, kept_wins *kept);

/* Queues the task, whose `done` runs later. On false it has failed already, and has its outcome. */
bool filters_submit(filters *self, task *work);

/* How many items the filter of a submitted task has yet to answer for, the task's own included. */
size_t filters_pending_items(filters *self, const task *work);

/* Whether the filter of a submitted task is being created, or its mirror is being loaded. */
bool filters_is_preparing(filters *self, const task *work);

/* Stops waiting for a submitted task, whose `done` then never runs. If its call has begun, that
 * goes on: its wins are kept, and the entries that it takes are put back. Returns whether it had
 * begun. */
bool filters_abandon(filters *self, task *work);

/* Appends the names of the filters that it has met and not dropped. Any thread may call it. */
void filters_name_met(filters *self, buffer *names);

/* Only once every task is done. */
void filters_stop(filters *self);

#endif
