/* The table holds what the server knows of each key, and keeps a bounded number of filters open.
 * Except for table_list_known, its functions must be called on the event loop's thread. */
#ifndef SEEN_SERVE_FILTERS_TABLE_H
#define SEEN_SERVE_FILTERS_TABLE_H

#include <uv.h>

#include "filters/log.h"
#include "statistics.h"

/* scheduler.c describes how a filter moves through these states. */
typedef enum filter_phase {
    FILTER_IDLE,
    FILTER_READY,
    FILTER_RUNNING
} filter_phase;

/* This is what the server holds for one key. For a known filter it outlives the handle, so that a
 * filter which is missing when it is opened again is recognised as lost. */
typedef struct served_filter {
    seen_item key;      /* points to `key_bytes` */
    filter_state state; /* zeros while the filter is closed, or a call has the handle */
    filter_identity identity;
    bool is_known;
    TAILQ_ENTRY(served_filter) open_link;

    /* The scheduler uses these. */
    filter_phase phase;
    submission_list waiting;
    const call *running;  /* or NULL */
    atomic_bool is_lent;  /* a call has borrowed the handle, which must stay open meanwhile */
    size_t pending_items; /* in `waiting` and in the running calls */
    TAILQ_ENTRY(served_filter) ready_link;
    bool is_watched; /* a check of its offers is planned for `check_at`, or is under way */
    uint64_t check_at;
    TAILQ_ENTRY(served_filter) watched_link;
    filter_log log;

    char key_bytes[];
} served_filter;

typedef TAILQ_HEAD(filter_list, served_filter) filter_list;

typedef struct filter_table {
    const serve_config *config;
    statistics *statistics;
    void *filters;    /* a tsearch tree of served_filter, by key */
    filter_list open; /* those with a handle that no call is using, least recently used first */

    /* These decide when to close a filter, and which. */
    uint64_t open_mirror_bytes; /* of the filters in `open` */
    uint64_t mirror_budget;
    unsigned short random[3]; /* the state of nrand48 */

    /* The event loop holds this mutex to change the tree or a filter's `is_known`. Any other thread
     * holds it to read them. */
    uv_mutex_t mutex;
} filter_table;

/* Starts a zeroed table. Returns false if the system refuses. */
bool table_start(filter_table *self, const serve_config *config, statistics *counts);

/* Closes and frees the filters. No call may be under way. */
void table_stop(filter_table *self);

/* ---- The keys ---- */

/* Returns NULL if memory ran out. */
served_filter *table_find_or_add(filter_table *self, seen_item key);

/* Frees a filter, which must be closed. */
void table_remove(filter_table *self, served_filter *filter);

void table_set_known(filter_table *self, served_filter *filter, bool is_known);

/* Pushes the keys of the known filters onto a stack of names. Any thread may call it. */
void table_list_known(filter_table *self, buffer *names);

/* ---- The open handles ---- */

/* Takes the filter's state away from it, with its handle. */
filter_state table_take_state(filter_table *self, served_filter *filter);

/* Takes back the state that a call has left. An open filter becomes the most recently used. */
void table_restore_state(filter_table *self, served_filter *filter, const filter_state *state);

/* If too many filters are open, takes the state of one, for the caller to close. Otherwise returns
 * zeros. Each of the `running` calls counts as an open filter. */
filter_state table_evict(filter_table *self, size_t running);

#endif
