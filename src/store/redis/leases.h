/* Leases on items, in Redis. leases.c explains how they are kept. */
#ifndef SEEN_STORE_REDIS_LEASES_H
#define SEEN_STORE_REDIS_LEASES_H

#include "store/redis/state.h"

/* The store's `lease` operation; see store/store.h. */
seen_status sn_redis_lease(sn_store *store, const sn_lease_request *request);

/* Deletes the leases on these items, whoever holds them. It sends nothing if the hints, when they
 * were last read, said that no lease is open. */
seen_status sn_end_leases(sn_redis *redis, const sn_hash *hashes, size_t count);

/* Whether some lease would still be open, had none been ended early. Workers are then claiming
 * items, and a new lease may appear at any time. */
bool sn_leases_are_in_use(sn_redis *redis);

#endif
