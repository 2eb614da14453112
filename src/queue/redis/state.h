/* The state of a queue's backend in Redis, for the files of this folder.
 *
 * A queue is cut into partitions: one on a single server, and in a Cluster several, spread over the
 * slots. A partition is five keys in one slot, and an item's hash chooses its partition. Every
 * operation is a Lua script on one partition.
 *
 *   redis.c       the table of operations
 *   changes.c     offering, and changing entries
 *   take.c        taking tasks
 *   reading.c     counting and listing
 *   rebuild.c     the policy, emptying and repairing
 *   partitions.c  finding and creating the queue
 *   calls.c       sending scripts, with what makes them safe to send twice
 *   recent.c      noticing a rollback, and remembering the offers that it may undo
 *   scripts.c     the texts of the scripts in lua/ */
#ifndef SEEN_QUEUE_REDIS_STATE_H
#define SEEN_QUEUE_REDIS_STATE_H

#include <pthread.h>
#include <sys/queue.h>

#include "queue/backend.h"

enum {
    SN_MAX_PARTITIONS = 256,
    SN_PARTITION_KEYS = 5,
    /* The most entries for one run of a script, which blocks the server and has a small stack. */
    SN_SCRIPT_BATCH = 128
};

/* How many requests that changed a partition it has had from one handle, and how many offers it has
 * accepted in them. The partition keeps these counts until they expire, and each reply gives them.
 */
typedef struct sn_tally {
    uint64_t expiry;
    uint64_t requests;
    uint64_t offers;
} sn_tally;

/* What a handle knows of one partition. */
typedef struct sn_partition {
    _Atomic uint64_t size; /* its unfinished entries, as last reported */
    atomic_bool must_rank; /* this handle has changed its order, and has yet to rank its entries */
    atomic_bool has_suspects; /* that are due, as last reported */
    /* Its time minus this machine's steady time, in microseconds; 0 until the first write. */
    _Atomic int64_t clock_lead;

    /* The rest is for recent.c, under the backend's mutex. */
    sn_tally acknowledged; /* the highest in a reply */
    uint64_t confirmed; /* its requests, but only once the replicas that are waited for have them */
    uint64_t lost_at;   /* when a repair last found the partition's entries lost, or 0 */
    uint64_t forgotten; /* the count of offers up to which none is remembered */
    uint32_t rollbacks;
} sn_partition;

STAILQ_HEAD(sn_remembered_list, sn_remembered);

typedef struct sn_redis_backend {
    sn_backend base;
    char name[3 * SN_MAX_NAME + 1]; /* the filter's name, escaped for use in keys */
    uint64_t handle;                /* a random number that names this handle in the partitions */
    _Atomic uint64_t serial;        /* of the last request */
    _Atomic uint32_t turn;          /* chooses the partition that the next take tries first */
    _Atomic uint64_t sizes_read_at; /* when all partitions were last counted, by the steady clock */

    /* The count is 0 until the queue is known to exist. It and the array never change after that.
     */
    _Atomic uint32_t partition_count;
    sn_partition *partitions;

    pthread_mutex_t mutex;
    struct sn_channel *channels; /* those in use, by rising number; see calls.c */
    /* The policy that was set last, of all that replies have shown, and when. Each write brings it
     * to a partition that lacks it. */
    seen_terms newest_policy;
    _Atomic uint64_t policy_set_at;
    struct sn_remembered_list recent; /* oldest first */
    struct sn_remembered_list undone; /* what a rollback has undone, to be offered again */
    size_t remembered_bytes;          /* in both lists */
    atomic_bool has_undone;           /* that list is not empty */
    atomic_bool must_rank_any;
    atomic_bool has_met_forced;        /* a reply has shown that finish.lua will refuse */
    atomic_bool has_written;           /* since the last time that all partitions were confirmed */
    _Atomic sn_epoch confirmed_in;     /* the client's epoch at that time */
    _Atomic uint64_t next_confirm_try; /* after a failure, by the steady clock */
} sn_redis_backend;

static inline sn_redis_backend *sn_redis_backend_of(sn_backend *backend) {
    return (sn_redis_backend *)backend;
}

static inline sn_client *sn_client_of(const sn_redis_backend *backend) {
    return backend->base.location->place->client;
}

#endif
