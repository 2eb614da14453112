/* What the parts of a mirror share. It is a store in front of another, so that growth, windows,
 * copies and merges are those of any Bloom filter. */
#ifndef SEEN_SET_MIRROR_STATE_H
#define SEEN_SET_MIRROR_STATE_H

#include "set/mirror/bits.h"
#include "set/mirror/cursor.h"
#include "util/latch.h"

/* Items that an entry of this handle won after its call had given up. Sorted. */
typedef struct sn_late_wins {
    sn_hash *hashes;
    _Atomic size_t count;
} sn_late_wins;

typedef struct sn_mirror {
    sn_store store;
    sn_store *remote; /* has the checkpoint and the log */
    sn_root root;
    uint64_t first_size; /* of a first layer */
    _Atomic uint64_t rollbacks;
    atomic_bool settles;

    /* A repeat needs only this lock, which is never held across I/O. */
    pthread_mutex_t lookup_mutex;
    uint64_t fresh_until;     /* it is set to 0 before the layers change */
    _Atomic uint64_t changes; /* rises whenever a lookup might come out otherwise */

    sn_latch latch;   /* for all the rest */
    sn_bits *bits;    /* NULL until they are needed */
    bool whole;       /* they have been loaded in full */
    bool wanting;     /* some layer is not surveyed, or some shard is wanted */
    uint64_t retired; /* SN_RETIRED, as they have heeded it */
    uint64_t start;   /* SN_LOG_START, when they last began to load */
    uint64_t held;    /* the items in the log's last layer */
    uint64_t cleared; /* SN_CLEARED, when the store last had all that it should */
    uint64_t audit_at;
    bool must_restore;    /* the store lacks something that the mirror has */
    bool log_went_back;   /* which is why */
    uint64_t log_cleared; /* SN_CLEARED, when the log last had all that it should */
    sn_late_wins late;
    seen_progress_fn progress;
    void *context;
    seen_answer outcomes[SN_RECORD_ITEMS]; /* of the awaited entry */
    sn_cursor cursor;
} sn_mirror;

static inline sn_mirror *sn_mirror_of(sn_store *store) {
    return (sn_mirror *)store;
}

static inline void sn_mirror_set_fresh(sn_mirror *mirror, uint64_t until) {
    pthread_mutex_lock(&mirror->lookup_mutex);
    mirror->fresh_until = until;
    pthread_mutex_unlock(&mirror->lookup_mutex);
}

#endif
