/* A handle remembers its recent offers, and makes them again if it finds that Redis was rolled
 * back. But it looks only during a call on the queue, and it never prints. These functions make it
 * look, and log what it has found. They may run on any thread. */
#ifndef SEEN_SERVE_FILTERS_OFFERS_H
#define SEEN_SERVE_FILTERS_OFFERS_H

#include "serve.h"

/* This is what the server knows of one handle's offers. It starts zeroed with each handle. */
typedef struct offer_watch {
    bool is_on; /* the handle has offered items to Redis, or taken tasks from it */

    /* The handle's counters, as far as they have been logged. */
    uint64_t rollbacks;
    uint64_t repeated;
    uint64_t lost;
} offer_watch;

/* Has the handle look for a rollback now, and make its lost offers again. */
seen_status offers_check(seen_filter *handle);

/* Logs any rollback of the queue that the handle has found since the last call. */
void offers_log(offer_watch *self, const serve_config *config, seen_filter *handle);

/* Checks the offers and logs the result, for a handle that is about to be closed. Returns the
 * status of the check. */
seen_status offers_check_last_time(offer_watch *self, const serve_config *config,
                                   seen_filter *handle);

#endif
