/* Takes tasks from a queue in Redis. */
#ifndef SEEN_QUEUE_REDIS_TAKE_H
#define SEEN_QUEUE_REDIS_TAKE_H

#include "queue/backend.h"

/* This is an entry of the backend's table. */
seen_status sn_redis_take(sn_backend *backend, sn_take *take);

#endif
