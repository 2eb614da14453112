/* A call carries out some operations on one filter, with one use of the library. The scheduler
 * fills in the call, a thread runs it, and the scheduler then reads its results. */
#ifndef SEEN_SERVE_FILTERS_CALL_H
#define SEEN_SERVE_FILTERS_CALL_H

#include <stdatomic.h>

#include "filters/known.h"
#include "filters/offers.h"
#include "filters/operation.h"
#include "serve.h"

/* Each call on a filter starts from the state that the last call left. */
typedef struct filter_state {
    seen_filter *handle;   /* NULL while the filter is closed */
    bool is_mirror_loaded; /* by this handle */
    bool is_mirror_saved;  /* since the filter was lost */
    bool is_mirrored;
    uint64_t mirror_bytes; /* the memory that its mirror takes, or 0 */
    uint64_t rollbacks;    /* as of the last call; a mirror also finds them between calls */
    offer_watch offers;
} filter_state;

/* These are the things that a call found out, for the scheduler to log or to count. */
typedef struct call_events {
    bool created;
    bool rolled_back;
    seen_info grown;    /* zero unless the filter gained a layer */
    seen_info overfull; /* zero unless this call first found the filter over its capacity */
    uint64_t repeats;
    uint64_t fallback_repeats; /* repeats that only a fallback knew */
} call_events;

typedef struct call {
    const serve_config *config;
    const known_filters *known;
    submission_list submissions; /* at least one; their arguments can all merge */
    filter_state evicted;        /* of another filter, which the thread closes; or zeros */
    uint64_t began_ns;           /* by uv_hrtime */
    /* A call that borrows uses the handle beside the filter's other calls, and leaves the filter's
     * state alone. Any other call waits for `is_lent` to clear before it closes the handle. */
    bool borrows;
    const atomic_bool *is_lent;

    /* The scheduler sets these, and the call updates them. */
    filter_state filter;
    bool is_known;   /* see known.h */
    outcome outcome; /* of all the operations; its `filter` starts as the last call left it */
    call_events events;

    /* Set while the call creates the filter or loads its mirror, which can take long even on a
     * healthy store. This is the only member that the event loop reads while the call runs. */
    atomic_bool is_preparing;

    /* call_run sets these for the action. */
    operation *first;           /* an action that has no items has only this operation */
    const arguments *arguments; /* those of `first` */
    item_batch batch;           /* the items of all the operations */
    seen_info info_before;      /* what the handle knew before the action ran */
} call;

/* Carries out the call, and fills in its outcome and each operation's answers. It may block. */
void call_run(call *self);

/* ---- For the actions ---- */

/* Unless `status` is SEEN_OK, records the library's last error as the outcome. Returns `status`. */
seen_status call_record_status(call *self, seen_status status);

/* These open a new handle on the call's filter, or on its fallback. The caller must close the
 * handle. With NULL options, any existing filter is accepted. */
seen_status call_open_key(const call *self, const seen_options *options, seen_filter **handle);
seen_status call_open_fallback(const call *self, seen_filter **fallback);

/* Closes the handle of a filter that has been lost or dropped. */
void call_close_filter(call *self);

/* Sets the outcome's `policy` to what the handle's last use of the queue has found. */
void call_record_policy(call *self);

/* Notes that the handle is about to remember offers or tasks, which a rollback could lose. */
void call_watch_offers(call *self);

/* Returns whether the server's place has a flag such as SEEN_PLACE_REDIS. */
bool call_place_is(const call *self, uint32_t flag);

/* Returns what the handle knows without I/O, or zeros for a NULL handle. */
seen_info cached_info(seen_filter *handle);

/* Returns whether the filter is what RedisBloom calls NONSCALING: it stops at its capacity. */
bool is_nonscaling(const seen_info *info);

#endif
