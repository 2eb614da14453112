/* A mirrored filter's log and manifest in Redis. log.c explains how they are kept. */
#ifndef SEEN_STORE_REDIS_LOG_H
#define SEEN_STORE_REDIS_LOG_H

#include "store/log.h"
#include "store/redis/state.h"

extern const sn_log_ops sn_redis_log;

/* Deletes the log and then the manifest of the filter with this id, if it has them. */
seen_status sn_delete_log(sn_redis *redis, uint64_t id);

#endif
