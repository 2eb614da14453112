/* The shelf of a filter in Redis. */
#ifndef SEEN_QUEUE_REDIS_REDIS_H
#define SEEN_QUEUE_REDIS_REDIS_H

#include "queue/shelf.h"

seen_status sn_redis_shelf_new(const sn_location *location, uint64_t id, sn_shelf **shelf);

#endif
