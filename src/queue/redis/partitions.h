/* A queue in Redis is cut into partitions: one on a single server, and in a Cluster several, spread
 * over the slots. A partition is five keys in one slot, and an item's hash chooses its partition.
 * This finds how many partitions a queue has, and runs scripts on them. */
#ifndef SEEN_QUEUE_REDIS_PARTITIONS_H
#define SEEN_QUEUE_REDIS_PARTITIONS_H

#include "queue/redis/scripts.h"

enum {
    SN_MAX_PARTITIONS = 256
};

typedef struct sn_redis_backend {
    sn_backend base;
    char name[3 * SN_MAX_NAME + 1]; /* the filter's name, escaped for use in keys */
    _Atomic uint32_t partitions;    /* how many there are; 0 until the queue is known to exist */
    _Atomic uint32_t turn;          /* chooses the partition that the next take tries first */
    _Atomic uint64_t sizes[SN_MAX_PARTITIONS]; /* each partition's entries, as last reported */
    _Atomic uint64_t sizes_read_at; /* when all partitions were last counted, by the steady clock */
} sn_redis_backend;

static inline sn_redis_backend *sn_redis_backend_of(sn_backend *backend) {
    return (sn_redis_backend *)backend;
}

/* Gives the number of the queue's partitions. If there is no queue yet, this creates it if `make`
 * is set, and otherwise gives 0. */
seen_status sn_find_partitions(sn_redis_backend *backend, bool make, uint32_t *count);

typedef struct sn_script_call sn_script_call;

/* One run of a script on one partition. */
struct sn_script_call {
    sn_exchange exchange; /* sn_run_scripts fills this in */
    sn_redis_backend *backend;
    unsigned script;
    uint32_t partition;
    size_t argument_count;
    void (*write_arguments)(const sn_script_call *call, sn_writer *writer); /* may be NULL */
    const void *context; /* for `write_arguments` */
    sn_reply *reply;     /* NULL until the call is done; the caller frees it */
};

/* Runs the calls in one round trip. Calls on the same partition run in their order. */
seen_status sn_run_scripts(sn_script_call *calls, size_t count);

#endif
