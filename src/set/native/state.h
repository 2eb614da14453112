/* What the parts of the native layout share. */
#ifndef SEEN_SET_NATIVE_STATE_H
#define SEEN_SET_NATIVE_STATE_H

#include <pthread.h>

#include "set/set.h"
#include "store/store.h"
#include "util/scratch.h"

/* The layers from the retired mark to the made mark, as they were at some moment. */
typedef struct sn_view {
    sn_marks marks;
    size_t count;
    sn_layer layers[SN_MAX_LAYERS];
} sn_view;

static inline const sn_layer *sn_last_layer(const sn_view *view) {
    return &view->layers[view->count - 1];
}

/* An item that the handle knows to have been in the filter. */
typedef struct sn_witness {
    sn_hash hash;
    uint64_t serial; /* of the call that met it; 0 for none */
    uint64_t until;  /* when its window may end */
} sn_witness;

/* Half are the last items that the handle added, and half the last that it found. */
enum {
    SN_WITNESSES = 256
};

typedef enum sn_measured {
    SN_NOT_MEASURED,
    SN_MEASURED_BEFORE_GROWTH,
    SN_MEASURED_AFTER_GROWTH
} sn_measured;

struct sn_native {
    sn_set set;
    const sn_location *location;
    sn_store *store;
    /* The file or Redis that has the root. `store` is the same, or a mirror in front of it. */
    sn_store *home;
    sn_root root;
    bool created;
    uint64_t holder; /* random; this handle's name in leases */
    /* For a fixed filter. */
    uint64_t full_count;       /* its first layer's count when that is full */
    atomic_bool over_capacity; /* that layer holds so many more that the error rate is not kept */
    atomic_int measured;       /* an sn_measured: when `over_capacity` was last worked out */
    sn_scratch scratch;

    pthread_mutex_t view_mutex; /* held only to copy the view, never across I/O */
    sn_view view;

    /* For rollback.c. */
    _Atomic uint64_t rollbacks;
    _Atomic unsigned omens; /* a bit for each sn_rollback_hint that is yet to be looked into */
    _Atomic uint64_t serial;
    _Atomic uint64_t dismissals;
    pthread_mutex_t witness_mutex; /* for the rest; never held across I/O */
    uint64_t counted;              /* `rollbacks`, when the witnesses were last dismissed */
    uint64_t cleared;              /* SN_CLEARED, likewise */
    uint64_t rest_until;
    sn_witness witnesses[SN_WITNESSES];

    uint64_t (*test_clock)(void); /* replaces the store's clock for windows */
};

#endif
