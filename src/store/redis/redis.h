/* The store that keeps a filter in Redis, as plain strings. redis.c has a map of this folder. */
#ifndef SEEN_STORE_REDIS_REDIS_H
#define SEEN_STORE_REDIS_REDIS_H

#include "store/store.h"

/* Makes a store that is not yet bound to a filter. This does no I/O. */
seen_status sn_redis_store_new(const sn_location *location, sn_store **store);

#endif
