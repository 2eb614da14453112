/* The state of one Redis store, which the files of this folder share. Each open handle has a store.
 * The threads of a handle share it, so whatever changes after opening is atomic or has a lock. */
#ifndef SEEN_STORE_REDIS_STATE_H
#define SEEN_STORE_REDIS_STATE_H

#include <pthread.h>

#include "core/bytes.h"
#include "store/store.h"
#include "util/error.h"
#include "util/memory.h"

enum {
    SN_WHOLE_SHARE = 256, /* A field named `share` is a fraction, and this value stands for 1. */
    SN_RECENT_ITEMS = 256
};

/* The name of a key, and its slot in a Cluster; see keys.h. */
typedef struct sn_key {
    uint16_t slot;
    size_t size;
    char text[3 * SN_MAX_NAME + 100];
} sn_key;

/* Where the root of the store's filter is; see lifecycle.c. */
typedef enum sn_binding {
    SN_LIVE,      /* it is the filter at the address */
    SN_STAGED,    /* it is a copy that is still being built, under the spare root */
    SN_PUBLISHING /* it is a finished copy, which may be at the address by now */
} sn_binding;

typedef enum sn_correction_state {
    SN_NO_CORRECTION,
    SN_CORRECTION_LOCKED, /* one thread is writing or reading the other fields */
    SN_CORRECTION_WAITING
} sn_correction_state;

/* A shard whose count is too high by one, until the handle's next round trip. */
typedef struct sn_deferred_correction {
    _Atomic sn_correction_state state;
    sn_layer layer;
    uint32_t shard;
    int process; /* the id of the process that deferred the correction */
} sn_deferred_correction;

/* What pass/blind.c keeps between passes. */
typedef struct sn_blind_writes {
    _Atomic uint32_t repeat_share; /* a moving average over the items that were added singly */
    _Atomic uint32_t recent_items[SN_RECENT_ITEMS]; /* the fingerprints of some of those items */
    sn_deferred_correction correction;
} sn_blind_writes;

/* What pass/capacity.c knows of how full the first layer of a fixed filter is. */
typedef struct sn_capacity {
    _Atomic uint64_t held;         /* the last pass's upper estimate of the count; 0 before that */
    _Atomic uint64_t estimated_at; /* when that pass ended, by sn_steady_ns */
    _Atomic uint32_t new_share;    /* of that pass's items */
    _Atomic uint64_t reserved;     /* by all writers, when the hints were last read */
    atomic_bool found_full;        /* the last pass that needed room found none */

    pthread_mutex_t mutex; /* guards the remaining fields, and is never held across I/O */
    uint64_t *counts;      /* of each shard, when all were last counted; NULL before that */
    uint32_t shards;       /* the length of `counts` */
    uint64_t total;        /* the layer's count at that time */
} sn_capacity;

typedef struct sn_redis {
    sn_store store;
    sn_place *place;
    sn_client *client; /* belongs to the place */
    bool waits_for_replicas;
    char name[3 * SN_MAX_NAME + 1]; /* the filter's name, escaped for use in keys */

    /* The filter that the store is bound to. lifecycle.c sets these. */
    sn_binding binding;
    uint8_t root[SN_ROOT_SIZE];
    uint64_t id;
    bool id_known;
    bool mirrored;
    sn_key log_key;  /* is kept because each new item of a mirrored filter needs it */
    bool found_keys; /* some key of a filter has been found under the name */

    /* The server's clock; see clock.c. */
    _Atomic int64_t clock_offset;   /* the server's time, less this machine's steady clock */
    _Atomic uint64_t clock_read_at; /* by the steady clock; 0 before the first reading */

    /* What the hints last said of leases, by the server's clock; see leases.c. */
    _Atomic uint64_t latest_lease_expiry; /* of any lease, even a lease that has been ended */
    _Atomic uint64_t open_leases_until;   /* the same time, or 0 while no lease is open */

    /* What one pass leaves for the next. */
    sn_scratch scratch;
    _Atomic sn_epoch last_pass_epoch;
    _Atomic uint64_t root_checked_at; /* by the steady clock; only in a Cluster */
    _Atomic uint32_t new_share;       /* of the items in the last large add */
    /* The server has refused keys of several slots in one command. So it is part of a Cluster,
     * though its ACL keeps the client from learning that. */
    atomic_bool is_hidden_cluster;
    sn_blind_writes blind;
    sn_capacity capacity;
} sn_redis;

static inline sn_redis *sn_redis_of(sn_store *store) {
    return (sn_redis *)store;
}

/* BITFIELD has no u64, so a stored 8-byte number is used as a u63, without its top bit. This gives
 * the offset in bits of that field, for the number that starts at `byte_offset`. */
static inline uint64_t sn_u63_offset(uint64_t byte_offset) {
    return byte_offset * 8 + 1;
}

#endif
