/* A mirrored filter's log. All its keys are in the root's slot, so they fail over together. */
#ifndef SEEN_STORE_REDIS_LOG_H
#define SEEN_STORE_REDIS_LOG_H

#include "store/log.h"

extern const sn_log_ops sn_redis_log;

#endif
