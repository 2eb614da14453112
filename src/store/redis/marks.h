/* The three small keys that a worker keeps an eye on: the root, which shows that the filter is
 * still there; the marks, which say how far its chain of layers has come; and the hints. */
#ifndef SEEN_STORE_REDIS_MARKS_H
#define SEEN_STORE_REDIS_MARKS_H

#include "store/redis/records.h"

/* The hints key holds up to four 8-byte numbers, at these offsets. A missing number is 0. */
enum {
    SN_LEASE_EXPIRY_AT = 0, /* the latest expiry of any lease; see leases.c */
    SN_OPEN_LEASES_AT = 8,  /* how many leases are open */
    SN_CLEARED_AT = 16,     /* the mark SN_CLEARED */
    SN_RESERVED_AT = 24     /* the sum of writers' reservations; see pass/capacity.c */
};

/* One command that reads the three keys, and that can go with any other exchanges. */
typedef struct sn_root_check {
    sn_exchange exchange;
    sn_record records[3];
} sn_root_check;

/* Adds the check to `exchanges`, for the caller to run. */
void sn_root_check_start(sn_redis *redis, sn_root_check *check, sn_exchanges *exchanges);
/* After that run, gives the marks, and updates the store from the marks and the hints. It fails
 * with SEEN_ERR_LOST if the filter is gone or has been replaced. */
seen_status sn_root_check_finish(sn_redis *redis, sn_root_check *check, sn_marks *marks);

/* Keeps in the store the hints' two numbers about leases, which the caller has just read. */
void sn_remember_lease_hints(sn_redis *redis, uint64_t latest_expiry, uint64_t open_leases);

/* These are operations of the store; see store/store.h. */
seen_status sn_redis_read_marks(sn_store *store, sn_marks *marks);
seen_status sn_redis_raise_mark(sn_store *store, sn_mark mark, uint64_t value);
seen_status sn_redis_upgrade(sn_store *store);

#endif
