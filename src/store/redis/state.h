/* What the parts of the Redis store share. */
#ifndef SEEN_STORE_REDIS_STATE_H
#define SEEN_STORE_REDIS_STATE_H

#include <pthread.h>

#include "core/bytes.h"
#include "store/store.h"
#include "util/error.h"
#include "util/scratch.h"

typedef enum sn_binding {
    SN_LIVE,      /* the filter at the address */
    SN_STAGED,    /* a copy that is being written */
    SN_PUBLISHING /* a copy that may be at the address by now */
} sn_binding;

enum {
    SN_RECENT_SINGLES = 256
};

/* For batch/blind.c. */
typedef struct sn_blind {
    _Atomic uint32_t repeat_share;
    _Atomic uint32_t recent[SN_RECENT_SINGLES]; /* fingerprints of items that would be repeats */
} sn_blind;

/* For batch/refund.c. */
typedef struct sn_refund_due {
    atomic_bool taken; /* the rest is some thread's, or is waiting */
    atomic_bool waiting;
    sn_layer layer;
    uint32_t shard;
    int process;
} sn_refund_due;

/* For batch/capacity.c: what the handle knows of how full a fixed filter's first layer is. */
typedef struct sn_capacity {
    _Atomic uint64_t held;      /* at most so many items, by the last pass; 0 before the first */
    _Atomic uint64_t noted_at;  /* when that pass ended, by sn_steady_ns */
    _Atomic uint32_t new_share; /* of that pass's items, in 256ths */
    _Atomic uint64_t reserved;  /* by all writers, when the hints were last read */
    atomic_bool full;           /* the last pass that needed room found none */
    pthread_mutex_t mutex;      /* for the rest; never held across I/O */
    uint64_t *counts;           /* of each shard when all were last counted, or NULL */
    uint32_t shards;
    uint64_t total; /* of the layer, at the same time */
} sn_capacity;

typedef struct sn_redis {
    sn_store store;
    sn_place *place;
    sn_client *client; /* the place's */
    sn_scratch scratch;
    bool durable;                   /* it waits for replicas */
    char name[3 * SN_MAX_NAME + 1]; /* as in keys */

    uint64_t id;
    bool id_known;
    bool found; /* some key of a filter has been met at the address */
    sn_binding binding;
    uint8_t root[SN_ROOT_SIZE];
    _Atomic uint64_t last_expiry;  /* of any lease, even an ended one, by the server's clock */
    _Atomic uint64_t leased_until; /* the same, but 0 while no lease is open */
    _Atomic uint64_t root_checked_at;

    sn_epoch log_epoch; /* from before the last round trip to the log that succeeded */

    _Atomic int64_t clock_offset; /* the server's time less the steady clock's */
    _Atomic uint64_t clock_read_at;

    _Atomic sn_epoch last_pass_epoch;
    _Atomic uint32_t new_share; /* of recent adds, in 256ths */
    sn_blind blind;
    sn_refund_due refund_due;
    sn_capacity capacity;
} sn_redis;

static inline void sn_note_leases(sn_redis *redis, uint64_t last_expiry, uint64_t open) {
    enum {
        LEASE_BYTES = 213
    }; /* a small key that expires */
    atomic_store_explicit(&redis->store.lease_bytes, open * LEASE_BYTES, memory_order_relaxed);
    atomic_store_explicit(&redis->last_expiry, last_expiry, memory_order_relaxed);
    atomic_store_explicit(&redis->leased_until, open > 0 ? last_expiry : 0, memory_order_relaxed);
}

static inline sn_redis *sn_redis_of(sn_store *store) {
    return (sn_redis *)store;
}

#endif
