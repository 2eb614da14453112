/* Counts a queue's entries in Redis. */
#ifndef SEEN_QUEUE_REDIS_COUNT_H
#define SEEN_QUEUE_REDIS_COUNT_H

#include "queue/redis/partitions.h"

/* `waiting`, which may be NULL, gets a flag for each partition. */
seen_status sn_count_partitions(sn_redis_shelf *shelf, seen_queue_info *info, uint64_t *bytes,
                                bool *waiting);

seen_status sn_count_entries(sn_shelf *shelf, seen_queue_info *info, uint64_t *bytes);

#endif
