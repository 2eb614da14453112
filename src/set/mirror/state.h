/* The state that the files of this folder share, and the protocol that they follow.
 *
 * A *mirror* is a handle's own copy of a filter's bits. It is a store in front of the Redis store,
 * so growth, windows, copies and merges are those of any Bloom filter. Redis holds two things:
 *
 *   - The *log* has the recent adds, as *records* in numbered *segments*. Every mirror applies the
 *     records in the same order. A worker has *won* an item, and answers "new", if the item was
 *     still absent when the worker's own record was applied.
 *   - The *checkpoint* is an ordinary chain of layers, with the items of the deleted segments.
 *
 * A mirror that has read the log within SN_STALENESS_MS is *fresh*, and answers "seen" with no I/O.
 *
 *   record.c      the bytes of the log, and the state that they lead every reader to
 *   cursor.c      appends to the log and reads it, and notices *gaps*, where it cannot read on
 *   bits.c        the layers in memory
 *   replay.c      applies records to those layers
 *   unreported.c  keeps the wins of calls that failed before they learned of them
 *   load.c        reads the checkpoint, and *audits* it for shards that were lost or rolled back
 *   checkpoint.c  writes a mirror's bits into the checkpoint, and deletes old segments
 *   sync.c        brings a mirror up to date across any gap; refill.c helps it after a rollback
 *   pass.c        checks and adds items
 *   repair.c      what `doctor` does with the log
 *   store.c       the mirror's table as a store, and mirror.c the filter's table as a set */
#ifndef SEEN_SET_MIRROR_STATE_H
#define SEEN_SET_MIRROR_STATE_H

#include "set/mirror/bits.h"
#include "set/mirror/cursor.h"
#include "util/latch.h"

/* The items that this handle won with a record whose call had failed by then; see unreported.h. */
typedef struct sn_unreported_wins {
    sn_hash *hashes; /* sorted */
    _Atomic size_t count;
} sn_unreported_wins;

typedef struct sn_mirror {
    sn_store store;
    sn_store *remote; /* the Redis store, which has the checkpoint and the log */
    sn_root root;
    uint64_t first_layer_size;  /* in bytes; it stands for the filter's size until that is loaded */
    _Atomic uint64_t rollbacks; /* how many this mirror has noticed */
    atomic_bool settles; /* each item that was SEEN_UNKNOWN gets its true answer when added again */

    /* Answering a repeat needs only this mutex, which is never held across I/O. */
    pthread_mutex_t lookup_mutex;
    uint64_t fresh_until;     /* by the steady clock; it is set to 0 before the layers change */
    _Atomic uint64_t changes; /* rises whenever a lookup in the bits might get another answer */

    sn_latch latch;        /* guards all the remaining fields; see sn_mirror_lock */
    sn_bits *bits;         /* NULL until a call needs them */
    bool fully_loaded;     /* a load of the bits has run to its end */
    bool needs_load;       /* some layer has not been surveyed, or some shard needs to be loaded */
    uint64_t retired_mark; /* the highest SN_RETIRED that the bits have acted on */
    uint64_t log_start_mark;      /* SN_LOG_START when the bits last began to load */
    uint64_t last_layer_items;    /* how many items are in the layer that the log is adding to */
    uint64_t cleared_at_audit;    /* SN_CLEARED when the checkpoint was last found complete */
    uint64_t next_audit_at;       /* by the steady clock */
    bool must_restore;            /* Redis has lost something that the mirror has */
    bool log_rolled_back;         /* the loss is in the log, and not only in a shard */
    uint64_t cleared_at_log_read; /* SN_CLEARED when the log was last read to its end */
    sn_unreported_wins unreported;
    seen_progress_fn progress; /* NULL except during seen_load */
    void *progress_context;
    seen_answer append_answers[SN_RECORD_ITEMS]; /* for the items of the record being appended */
    sn_cursor cursor;
} sn_mirror;

static inline sn_mirror *sn_mirror_of(sn_store *store) {
    return (sn_mirror *)store;
}

/* Sets the time until which the mirror may answer without reading the log. Setting 0 also waits
 * for any lookup that is under way, so the caller may then add or free layers. */
static inline void sn_mirror_set_fresh_until(sn_mirror *mirror, uint64_t until) {
    pthread_mutex_lock(&mirror->lookup_mutex);
    mirror->fresh_until = until;
    pthread_mutex_unlock(&mirror->lookup_mutex);
}

#endif
