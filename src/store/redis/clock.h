/* The clock of the root's server, which all workers share for windows and leases. */
#ifndef SEEN_STORE_REDIS_CLOCK_H
#define SEEN_STORE_REDIS_CLOCK_H

#include "store/store.h"

/* Gives that clock's Unix time in milliseconds. Most calls do no I/O. */
seen_status sn_redis_now(sn_store *store, uint64_t *now);

#endif
