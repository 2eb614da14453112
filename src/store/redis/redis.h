/* The store in Redis: a filter as plain strings. */
#ifndef SEEN_STORE_REDIS_REDIS_H
#define SEEN_STORE_REDIS_REDIS_H

#include "store/store.h"

/* Does no I/O. */
seen_status sn_redis_store_new(const sn_location *location, sn_store **store);

#endif
