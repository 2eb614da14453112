/* Work on all of a queue in Redis: filling a copy, changing the policy, emptying and repairing. */
#ifndef SEEN_QUEUE_REDIS_REBUILD_H
#define SEEN_QUEUE_REDIS_REBUILD_H

#include "queue/backend.h"

/* These are entries of the backend's table. */
seen_status sn_redis_put_entries(sn_backend *backend, const sn_row *rows, size_t count);
seen_status sn_redis_put_totals(sn_backend *backend, const seen_queue_info *totals);
seen_status sn_redis_set_policy(sn_backend *base, const seen_terms *policy);
seen_status sn_redis_empty_queue(sn_backend *base);
seen_status sn_redis_repair_queue(sn_backend *base, const sn_reporter *reporter);

#endif
