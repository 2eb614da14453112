/* The backend for the queue of a filter in Redis. */
#ifndef SEEN_QUEUE_REDIS_REDIS_H
#define SEEN_QUEUE_REDIS_REDIS_H

#include "queue/backend.h"

seen_status sn_redis_backend_new(const sn_location *location, uint64_t id, sn_backend **backend);

#endif
