/* Finds out how many partitions a queue has, and creates it. */
#ifndef SEEN_QUEUE_REDIS_PARTITIONS_H
#define SEEN_QUEUE_REDIS_PARTITIONS_H

#include "queue/redis/calls.h"

enum {
    /* Each master gets several partitions, so that a Cluster can gain masters and still share the
     * queue evenly. */
    SN_PARTITIONS_FOR_A_MASTER = 4,
    SN_FEWEST_IN_A_CLUSTER = 16
};

/* Gives the number of the queue's partitions. If there is no queue yet, this creates it if `make`
 * is set, and otherwise gives 0. */
seen_status sn_find_partitions(sn_redis_backend *backend, bool make, uint32_t *count);

/* Does the same for a repair, and never creates a queue. If the key with the number is lost, it
 * puts that back and sets `*was_lost`. */
seen_status sn_recover_partitions(sn_redis_backend *backend, uint32_t *count, bool *was_lost);

/* Reads the key that has the number. `*count` is 0 if that is missing. For a queue of release 1.1,
 * this gives the number, and fails as sn_queue_is_old does. */
seen_status sn_read_partition_count(sn_redis_backend *backend, uint32_t *count);
/* Stores the number, unless the key exists and `replaces` is not set. */
seen_status sn_write_partition_count(sn_redis_backend *backend, uint32_t count, bool replaces);
/* Gives the number that a new queue would get. */
seen_status sn_choose_partition_count(sn_redis_backend *backend, uint32_t *count);
/* Has the handle use this number from now on, unless another thread has been quicker. */
seen_status sn_adopt_partition_count(sn_redis_backend *backend, uint32_t count);

/* Like sn_send_scripts, but it allows for a rollback to a time before the queue was made. Scripts
 * that write then make the queue again, and those that read are left with no results. */
seen_status sn_run_scripts(sn_script_call *calls, size_t count);

#endif
