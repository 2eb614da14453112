/* The public handles: opening them, and counting who still needs each. */
#ifndef SEEN_API_HANDLES_H
#define SEEN_API_HANDLES_H

#include <pthread.h>
#include <sys/types.h>

#include "api/counters.h"
#include "queue/queue.h"
#include "set/fallback/stored.h"
#include "util/error.h"

struct seen_place {
    sn_place shared;
    pid_t process;
    atomic_uint users; /* the caller, and each filter that is open in it */
    bool promotes;
    seen_place *fallback_place; /* or NULL */
    pthread_mutex_t fallback_mutex;
    void *fallbacks; /* those that are open: a tsearch tree of seen_filter, by name */
    sn_accounts accounts;
};

struct seen_filter {
    seen_place *place;
    sn_location location;
    sn_set *set;   /* in front of its fallbacks */
    sn_set *alone; /* without them; `set` owns it */
    sn_queue queue;
    seen_filter *older; /* the fallback that its place was given, or NULL */
    bool read_only;
    atomic_uint users; /* more than one only for a fallback */
    sn_account account;
};

/* Every public call on a handle starts with one of these. */
seen_status sn_place_ready(const seen_place *place);
seen_status sn_filter_ready(const seen_filter *filter, bool write);

#define sn_no_room_for_handle() sn_fail(SEEN_ERR_ARGUMENT, "the pointer for the handle is NULL")

static inline sn_open_set sn_filter_alone(const seen_filter *filter) {
    return filter != NULL ? (sn_open_set){filter->alone, &filter->location} : (sn_open_set){0};
}

/* The filter with no queue. `options` have been read. `older` may be NULL, or must outlive it. */
seen_status sn_open_filter(seen_place *place, seen_item name, const seen_options *options,
                           const seen_filter *older, seen_filter **filter);

#endif
