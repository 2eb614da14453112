/* A queue in Redis is one partition, or in a Cluster several, spread over the slots. This runs a
 * script on one. */
#ifndef SEEN_QUEUE_REDIS_PARTITIONS_H
#define SEEN_QUEUE_REDIS_PARTITIONS_H

#include "queue/redis/scripts.h"

enum {
    SN_MAX_PARTITIONS = 256
};

typedef struct sn_redis_shelf {
    sn_shelf shelf;
    char name[3 * SN_MAX_NAME + 1];            /* as in keys */
    _Atomic uint32_t partitions;               /* 0 until it is known to be there */
    _Atomic uint32_t turn;                     /* the partition to take from first */
    _Atomic uint64_t sizes[SN_MAX_PARTITIONS]; /* their entries, as last heard */
    _Atomic uint64_t sized_at;
} sn_redis_shelf;

static inline sn_redis_shelf *sn_redis_of(sn_shelf *shelf) {
    return (sn_redis_shelf *)shelf;
}

/* 0 if there is no queue, and it is not to be made. */
seen_status sn_find_partitions(sn_redis_shelf *shelf, bool make, uint32_t *count);

typedef struct sn_script_call sn_script_call;

struct sn_script_call {
    sn_exchange exchange;
    sn_redis_shelf *shelf;
    unsigned script;
    uint32_t partition;
    size_t argument_count;
    void (*write_arguments)(const sn_script_call *call, sn_writer *writer); /* may be NULL */
    const void *context;
    sn_reply *reply; /* once it is done; the caller frees it */
};

/* Runs them in one round trip, in order for each partition. */
seen_status sn_run_scripts(sn_script_call *calls, size_t count);

#endif
