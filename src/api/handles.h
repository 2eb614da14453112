/* What is behind the two public handles, seen_place and seen_filter. Both count their users, so
 * that the caller may close them in any order. */
#ifndef SEEN_API_HANDLES_H
#define SEEN_API_HANDLES_H

#include <pthread.h>
#include <sys/types.h>

#include "api/counters.h"
#include "queue/queue.h"
#include "set/set.h"
#include "util/error.h"

struct seen_place {
    sn_place shared;   /* the part that the rest of the library knows */
    pid_t process;     /* which opened it, since a child of a fork must not use it */
    atomic_uint users; /* the caller, and each filter that is open in the place */
    sn_place_counters counters;

    /* For the option `fallback`; see open.c. */
    seen_place *fallback_place; /* NULL if the option was not given */
    bool promotes;
    pthread_mutex_t fallback_mutex; /* guards `open_fallbacks` */
    void *open_fallbacks;           /* a tsearch tree of seen_filter, by name */
};

struct seen_filter {
    seen_place *place;
    sn_location location;
    sn_set *set; /* answers for the filter together with its fallbacks */
    sn_set *own; /* the filter alone, for work on the whole filter; closing `set` closes it */
    sn_queue queue;
    seen_filter *given_fallback; /* from the place's option `fallback`, or NULL */
    bool read_only;
    atomic_uint users; /* more than one only for a fallback, which filters share */
    sn_counters counters;
};

/* Every public call starts with one of these. They refuse a NULL handle, a handle from before a
 * fork, and a write to a read-only filter. */
seen_status sn_place_ready(const seen_place *place);
seen_status sn_filter_ready(const seen_filter *filter, bool write);

/* The same, but it also refuses a foreign filter. */
seen_status sn_stored_filter_ready(const seen_filter *filter, bool write);

#define sn_null_handle_pointer() sn_fail(SEEN_ERR_ARGUMENT, "the pointer for the handle is NULL")

/* Returns `status`. If that is a failure, the last error is made to say that the fallback
 * failed. */
seen_status sn_as_fallback_error(seen_status status);

/* Makes a handle with its sets, but with no queue and no registered counters, which a fallback does
 * not need. `options` have passed sn_read_options. `fallback` is NULL, or outlives the handle. */
seen_status sn_open_filter(seen_place *place, seen_item name, const seen_options *options,
                           const seen_filter *fallback, seen_filter **filter);

#endif
