/* The state of an open mirrored filter, which the files of this folder share. mirror.h explains the
 * filter.
 *
 * One thread at a time *holds* the mirror; see sync.h. Only that thread uses the log, and changes
 * the mirror. Other threads may look items up meanwhile, under a read lock. */
#ifndef SEEN_SET_MIRROR_STATE_H
#define SEEN_SET_MIRROR_STATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "set/bloom/base.h"
#include "set/mirror/contents.h"
#include "util/error.h"

enum {
    SN_STALENESS_MS = 100 /* how long a mirror may answer "seen" after it has read the log */
};

/* Where a mirror stands in the log. */
typedef enum sn_stage {
    /* In the first four stages it has no position, and must seek one. All but the first follow a
     * *gap*, at which it could not read on. */
    SN_UNPLACED,
    SN_BEHIND, /* the entries that it needed have been trimmed */
    /* The store may lack some of its items: its position was trimmed on a server that may have
     * changed, or there was a repair. */
    SN_SUSPECT,
    SN_ROLLED_BACK, /* the log no longer has the last entry that it applied */

    SN_WATCHING, /* it follows the log's state, and has no contents */
    SN_MIRRORING /* it has contents too, though perhaps not every sector */
} sn_stage;

/* What became of the last record that a mirror appended. */
typedef enum sn_fate {
    SN_VOID,      /* it has had no effect, and never will; or there was no record */
    SN_APPLIED,   /* it has been read back, and took effect */
    SN_IN_DOUBT,  /* it was sent, and has not been read back yet */
    SN_UNKNOWABLE /* it was in doubt when the mirror met a gap */
} sn_fate;

typedef struct sn_own_record {
    sn_fate fate;
    sn_record_kind kind;
    uint64_t term;
    uint64_t tag;
    bool call_has_returned; /* if the record is applied after that, the mirror owes its wins */
    bool reply_was_lost;
    uint64_t changes_when_absent; /* the mirror's `changes` when its keys were found absent, or 0 */
    uint64_t first_live;      /* of a forget: the first generation whose items count as present */
    bool had[SN_RECORD_KEYS]; /* once it is applied: whether each key was present just before */
} sn_own_record;

/* Contents from before a gap, which may have items that the store has lost; see heal.c. */
typedef struct sn_former {
    sn_contents *contents;
    uint64_t read_time;   /* the Unix time in milliseconds when they were last up to date */
    unsigned next_sector; /* those before this have been healed */
    uint64_t entry;       /* the last that they were given */
    uint64_t repairs;     /* the state's, at the gap */
    bool was_rolled_back; /* or else they were only suspect */
    bool is_counted;      /* the handle has counted this as a rollback */
    struct sn_former *next;
} sn_former;

/* What the background thread keeps from one round to the next; see upkeep.c. Times are by the
 * steady clock. */
typedef struct sn_upkeep {
    atomic_bool is_started;
    atomic_bool must_stop;
    atomic_bool awaits_checkpoint; /* it wants to be woken once a checkpoint is due */
    pthread_t thread;
    pthread_cond_t woken; /* with the mirror's `mutex` */
    bool is_woken;

    uint64_t started_at;
    uint64_t next_poll_at;
    uint64_t poll_ms;      /* from the last poll to the next */
    uint64_t polled_entry; /* the mirror's position after the last poll */
    uint64_t next_turn_at;
    uint64_t next_audit_at;
    uint64_t next_trim_at; /* 0 until this handle has had a turn */
    unsigned next_audit_group;
    unsigned next_load_group;
    sn_epoch audited_epoch;
} sn_upkeep;

typedef struct sn_mirror {
    sn_set set;
    const sn_root *root;
    sn_store *store;
    const sn_log_ops *log;
    bool is_writable;
    int process;                   /* that opened it */
    _Atomic uint64_t rollbacks;    /* how many this handle has noticed */
    _Atomic uint64_t logged_bytes; /* by this handle */
    /* How often the outcome of an add has become unknowable. While this is 0, each item that was
     * SEEN_UNKNOWN gets its true answer when it is added again. */
    _Atomic uint64_t lost_outcomes;

    /* Who holds the mirror, and who waits for it. `mutex` is never held across I/O. */
    pthread_mutex_t mutex;
    pthread_cond_t released;
    bool is_held;
    unsigned waiting_to_hold;
    struct sn_waiting_call *first_call; /* calls on items, which share a holder; see items.c */
    struct sn_waiting_call *last_call;
    sn_upkeep upkeep;
    _Atomic(uint8_t *) turn_buffers[SN_SECTORS / SN_GROUPS]; /* from the last turn, or NULL */

    /* The holder changes these under the write lock, and others read them under the read lock. */
    pthread_rwlock_t lock;
    pthread_mutex_t change_mutex; /* held while a change waits for the lock; see sn_begin_lookup */
    atomic_bool change_is_waiting;
    sn_stage stage;
    sn_log_state state;
    sn_contents *contents; /* after a gap they stay until a seek succeeds, and can be saved */
    sn_base *base;         /* NULL if the filter has none, or there are no contents */
    sn_marks marks;
    uint64_t changes;     /* rises whenever an absent item may have become present; never 0 */
    uint64_t read_at;     /* the steady time as of which the log was last read to its end */
    uint64_t fresh_until; /* by the same clock; 0 unless the mirror is current */
    /* A group must be saved again while this is its `saved` entry plus 1, since an audit has found
     * that version to be missing. */
    uint64_t missing_versions[SN_GROUPS];

    /* Only the holder uses the rest. */
    sn_former *formers;            /* the latest first */
    uint64_t base_changes;         /* the state's, when the base was opened */
    uint64_t repairs;              /* the state's, when the contents first reached the log's end */
    uint64_t gaps;                 /* how many the mirror has met */
    sn_failure checkpoint_failure; /* of the background thread, for the next add to report */
    uint64_t next_checkpoint_look; /* the offset at which an add next asks if one is due */
    uint64_t next_memory_look;     /* and whether this process is running out of memory */
    uint64_t load_bytes;           /* how much a load reads at once */
    sn_scratch load_space;         /* where it goes */

    sn_log_server server; /* that was last known to have the mirror's position */
    bool must_verify;     /* the next round trip reads the entry at that position again */
    bool is_optional;     /* round trips give up soon, since no call depends on them */
    bool has_ever_owed_wins;
    bool has_missed_add;  /* its reply was lost, and it was not in the log; see log.c */
    uint64_t verified_at; /* when the log was last seen to go on from there, by the steady clock */
    uint64_t marks_read_at; /* by the steady clock */
    uint32_t page_entries;  /* the most entries that the next round trip reads */
    uint32_t lone_appends;  /* how many of the latest entries are all this handle's */
    uint64_t last_tag;      /* it counts up from a random number */
    sn_own_record own;
    sn_log_page page;
    uint64_t read_keys[SN_RECORD_KEYS];  /* of the record that is being applied */
    uint8_t encoded[SN_MAX_RECORD_SIZE]; /* the record that is being appended */
    struct sn_batch *batch;              /* working memory of items.c, or NULL */
} sn_mirror;

static inline sn_mirror *sn_mirror_of(sn_set *set) {
    return (sn_mirror *)set;
}

/* The filter's address, for messages. */
static inline const char *sn_mirror_name(const sn_mirror *mirror) {
    return mirror->set.location->display;
}

static inline bool sn_is_placed(const sn_mirror *mirror) {
    return mirror->stage >= SN_WATCHING;
}

static inline bool sn_base_is_current(const sn_mirror *mirror) {
    return mirror->base_changes == mirror->state.base_changes &&
           (mirror->base != NULL ? sn_base_matches(mirror->base, &mirror->marks)
                                 : !sn_has_base(&mirror->marks));
}

/* Whether the mirror has acted on all that it has read, so that its answers hold. */
static inline bool sn_is_current(const sn_mirror *mirror) {
    return mirror->stage == SN_MIRRORING && mirror->formers == NULL &&
           mirror->repairs == mirror->state.repairs && sn_base_is_current(mirror);
}

/* Takes the read lock. Such a lock lets readers in for as long as any of them has it, so lookups
 * on many threads would keep a change out. They therefore let a change that is waiting go first. */
static inline void sn_begin_lookup(sn_mirror *mirror) {
    if (atomic_load_explicit(&mirror->change_is_waiting, memory_order_relaxed)) {
        pthread_mutex_lock(&mirror->change_mutex);
        pthread_mutex_unlock(&mirror->change_mutex);
    }
    pthread_rwlock_rdlock(&mirror->lock);
}

static inline void sn_end_lookup(sn_mirror *mirror) {
    pthread_rwlock_unlock(&mirror->lock);
}

/* Takes the write lock. */
static inline void sn_begin_change(sn_mirror *mirror) {
    if (pthread_rwlock_trywrlock(&mirror->lock) != 0) {
        pthread_mutex_lock(&mirror->change_mutex);
        mirror->change_is_waiting = true;
        pthread_rwlock_wrlock(&mirror->lock);
        mirror->change_is_waiting = false;
        pthread_mutex_unlock(&mirror->change_mutex);
    }
}

/* Lets lookups in again, and works out for how long they may answer without the log. */
static inline void sn_end_change(sn_mirror *mirror) {
    mirror->fresh_until = sn_is_current(mirror) ? mirror->read_at + SN_STALENESS_MS : 0;
    pthread_rwlock_unlock(&mirror->lock);
}

#endif
