/* The backend that keeps a queue in Redis, beside its filter's keys. */
#ifndef SEEN_QUEUE_REDIS_REDIS_H
#define SEEN_QUEUE_REDIS_REDIS_H

#include "queue/backend.h"

seen_status sn_redis_backend_new(const sn_stored *stored, sn_backend **backend);

#endif
