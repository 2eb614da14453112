/* The state of an open Bloom filter, which the files of this folder share. bloom.h explains the
 * filter. */
#ifndef SEEN_SET_BLOOM_STATE_H
#define SEEN_SET_BLOOM_STATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "set/stored/stored.h"

/* A view is what a handle knows of the chain of layers: the marks, and the records of the layers
 * that were made and not retired when those marks were read. It may be out of date. That is safe,
 * because a write to an outdated layer meets that layer's seal. */
typedef struct sn_view {
    sn_marks marks;
    size_t count;
    sn_layer layers[SN_MAX_LAYERS];
} sn_view;

static inline const sn_layer *sn_last_layer(const sn_view *view) {
    return &view->layers[view->count - 1];
}

/* The bytes that all the view's layers take. */
static inline uint64_t sn_view_size(const sn_view *view) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < view->count; i++) {
        bytes += sn_layer_size(&view->layers[i].geometry);
    }
    return bytes;
}

/* An item that the handle knows to have been in the filter; see rollback.c. */
typedef struct sn_canary {
    sn_hash hash;
    uint64_t call;       /* the number of the call that met the item, or 0 for an empty slot */
    uint64_t expires_at; /* the time from which a window may have forgotten the item */
} sn_canary;

enum {
    SN_CANARIES = 256
};

/* What rollback.c keeps in order to notice that the store has lost recent writes. */
typedef struct sn_rollback_watch {
    _Atomic uint64_t rollbacks; /* how many the handle has noticed */
    _Atomic unsigned hints;     /* bit 1 << h for each sn_rollback_hint h not yet looked into */
    _Atomic uint64_t calls;     /* how many calls have ended */
    _Atomic uint64_t resets;    /* how often the canaries were thrown away */

    pthread_mutex_t mutex;       /* guards the rest, and is never held across I/O */
    uint64_t rollbacks_at_reset; /* `rollbacks`, when the canaries were last thrown away */
    uint64_t cleared_mark;       /* the mark SN_CLEARED, at the same time */
    uint64_t next_check_at;      /* until this steady time, a fallen count is not looked into */
    sn_canary canaries[SN_CANARIES];
} sn_rollback_watch;

/* When a fixed filter's items were last counted, to learn whether it is over its capacity. */
typedef enum sn_counted {
    SN_NOT_COUNTED,
    SN_COUNTED_BEFORE_GROWTH,
    SN_COUNTED_AFTER_GROWTH
} sn_counted;

typedef struct sn_bloom {
    sn_set set;
    const sn_root *root; /* that of `set.stored` */
    sn_store *store;     /* that of `set.stored` */

    pthread_mutex_t view_mutex; /* held only to copy `view`, and never across I/O */
    sn_view view;

    /* Only a fixed filter uses these three. */
    uint64_t full_count;       /* the count at which its first layer is full */
    atomic_bool over_capacity; /* that layer holds so much more that the error rate is not kept */
    atomic_int counted;        /* an sn_counted: when `over_capacity` was last worked out */

    sn_rollback_watch watch;
} sn_bloom;

/* Makes a filter that knows no layers yet, and does no I/O. It borrows `stored`. `ops` may be NULL
 * for a filter that is never used as a set. The result is NULL if memory runs out. */
sn_bloom *sn_bloom_new(sn_stored *stored, const sn_set_ops *ops);

/* Frees the filter, but not its sn_stored. NULL is allowed. */
void sn_bloom_free(sn_bloom *filter);

static inline sn_bloom *sn_bloom_of(sn_set *set) {
    return (sn_bloom *)set;
}

/* The filter's address, for messages. */
static inline const char *sn_bloom_name(const sn_bloom *filter) {
    return filter->set.location->display;
}

#endif
