/* Leases in Redis: a key for each, which holds its owner and expires with it. */
#ifndef SEEN_STORE_REDIS_LEASES_H
#define SEEN_STORE_REDIS_LEASES_H

#include "store/store.h"

seen_status sn_redis_lease(sn_store *store, const sn_lease_request *request);

#endif
