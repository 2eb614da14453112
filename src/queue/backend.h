/* A backend keeps the entries of one queue, in Redis (redis/) or in SQLite (sqlite/). It knows
 * nothing of the filter's items. queue.h explains the queue and its words.
 *
 * Threads may share a backend. It does no I/O until it is used, and it creates the stored queue
 * only when it first has something to store. A mark of the filter then says that it has a queue, so
 * that a queue which is lost cannot pass for none. */
#ifndef SEEN_QUEUE_BACKEND_H
#define SEEN_QUEUE_BACKEND_H

#include "queue/rows.h"
#include "set/stored/stored.h"

enum {
    SN_LISTED_GIVEN_UP = 10000, /* how many of the entries that were last given up are kept */
    SN_QUEUE_BATCH = 4096       /* the most changes, tasks or rows in one call */
};

/* ---- Changing entries ---- */

/* Unless it says otherwise, an action answers SEEN_YOURS if it changed the entry, or SEEN_BUSY. */
typedef enum sn_action {
    /* Answers SEEN_NEW, or SEEN_BUSY if the item has an entry that is unfinished or resting, or
     * SEEN_OLD if it is unrecorded. It leaves SEEN_SKIPPED if the queue is full. */
    SN_OFFER,
    /* These three need the token of the running task. Putting back heeds the terms' delay. */
    SN_EXTEND,
    SN_FAIL,
    SN_PUT_BACK,
    /* The next three always succeed, and the answers of SN_DONE mean nothing. */
    SN_DONE,    /* removes the entry, unless it has been forced since its task was taken */
    SN_KEEP,    /* does the same, but keeps the body as unrecorded */
    SN_DISCARD, /* removes the entry of a seen item; one that has been forced is put back instead */
    /* These two act only on an entry that is in one of the batch's `states`. */
    SN_RETRY_NOW,
    SN_REMOVE
} sn_action;

/* What an action needs in order to change one entry. */
typedef struct sn_change {
    sn_hash hash;   /* of the item, which names the entry */
    uint64_t token; /* of the task */
    seen_item body; /* for SN_OFFER and SN_KEEP */
    /* These four are for SN_OFFER. */
    uint64_t delay_ms;
    int32_t priority;
    bool forced;
    bool if_absent;
    bool only_if_running; /* for `find`, which may then leave out an entry in another state */
    seen_answer *answer;  /* SEEN_SKIPPED at first */
} sn_change;

typedef struct sn_changes {
    sn_action action;
    const seen_terms *terms; /* the backend takes any policy that they lack from what is stored */
    uint32_t states;         /* public states */
    const sn_change *changes;
    size_t count;
} sn_changes;

/* ---- Taking ---- */

typedef enum sn_take_mode {
    SN_TAKE,      /* takes waiting entries */
    SN_VOLUNTEER, /* does the same, and the worker may be asked to make room for suspects */
    SN_TAKE_ALONE /* takes one suspect */
} sn_take_mode;

/* A task as a backend gives it. The body has not been checked. */
typedef struct sn_taken {
    sn_hash hash;
    uint64_t token;
    seen_item body;
    bool forced;
    int32_t priority;
    uint32_t attempt;
    uint32_t sightings;
} sn_taken;

enum {
    SN_TOKENS_OF_A_TAKE = 1 << 24,
    /* A take ends once its bodies have so many bytes. An item that is part of its payload is given
     * twice, so the tasks may have twice as many. */
    SN_BYTES_OF_A_TAKE = 4 << 20
};

/* A request to take tasks, and its outcome. */
typedef struct sn_take {
    sn_take_mode mode;
    const seen_terms *terms;
    /* A multiple of SN_TOKENS_OF_A_TAKE. Each task gets a token of its own above it. */
    uint64_t first_token;
    size_t most;  /* how many more tasks are wanted; sn_give_task lowers it */
    size_t bytes; /* of the bodies so far */
    /* It must not call the backend, and must copy the body if it keeps that. */
    seen_status (*each_task)(void *context, const sn_taken *task);
    void *context;

    /* The backend sets these. */
    bool has_unrecorded;
    bool has_suspects;   /* one is due */
    bool must_make_room; /* this worker is to end its tasks, and then take suspects */
    bool was_undone;     /* the take failed as a whole, so the tasks that it gave are not valid */
} sn_take;

/* ---- Reading ---- */

/* How far a listing has come. It starts zeroed. Only the backend reads more than `is_at_end`. */
typedef struct sn_cursor {
    bool is_at_end;
    uint8_t phase;            /* this and the next are for migration/ */
    uint32_t first_partition; /* at which each phase starts */
    uint32_t partition;
    size_t size;
    uint8_t bytes[40];
} sn_cursor;

/* For `list`: every state but SN_UNRECORDED. */
#define SN_EVERY_STATE SN_ENTRY_STATES

/* ---- The table ---- */

typedef struct sn_backend sn_backend;

typedef struct sn_backend_ops {
    void (*close)(sn_backend *backend);
    /* Sets the answers that it knows, even if it fails. */
    seen_status (*apply)(sn_backend *backend, const sn_changes *batch);
    /* Ends some of the attempts whose leases have run out, and then starts tasks. */
    seen_status (*take)(sn_backend *backend, sn_take *take);

    /* Counts the entries into `info`, which starts zeroed. */
    seen_status (*count)(sn_backend *backend, seen_queue_info *info);
    /* Appends the entries that the changes name, and answers SEEN_YOURS for each name that it has
     * looked up, even if it fails for others. */
    seen_status (*find)(sn_backend *backend, const sn_change *changes, size_t count, sn_rows *rows);
    /* Appends the next page of the entries in one state, in their order on each server. For
     * SN_EVERY_STATE they come in no order and may come twice, but none is missed for changing its
     * state meanwhile. A page may be empty. */
    seen_status (*list)(sn_backend *backend, sn_entry_state state, sn_cursor *cursor,
                        sn_rows *rows);

    /* Stores rows that another backend has listed. */
    seen_status (*put)(sn_backend *backend, const sn_row *rows, size_t count);
    /* Stores the totals that another backend has counted. */
    seen_status (*put_totals)(sn_backend *backend, const seen_queue_info *totals);
    /* Stores the fields of the policy that are not zero, and ranks the entries by its order. */
    seen_status (*set_policy)(sn_backend *backend, const seen_terms *policy);
    /* Removes every entry and zeroes the totals, even if part of the queue is lost. */
    seen_status (*empty)(sn_backend *backend);
    /* Makes a queue that is partly lost or damaged work again, and reports what could not be saved.
     */
    seen_status (*repair)(sn_backend *backend, const sn_reporter *reporter);

    /* Looks for a rollback now, and makes the offers again that it has undone. Unless `must_wait`
     * is set, this gives up quickly on a server that is away. It is NULL where no rollback can
     * happen under a live worker. */
    seen_status (*confirm)(sn_backend *backend, bool must_wait);
} sn_backend_ops;

/* Each kind of backend's own struct begins with this. */
struct sn_backend {
    const sn_backend_ops *ops;
    const sn_location *location; /* of the filter; it outlives the backend */
    sn_store *store;             /* of the filter, which has its marks; `close` does not use it */
    uint64_t id;                 /* of the filter */
    bool serves_migration;       /* it may use a queue that migration/ has not yet made whole */

    atomic_bool was_undone; /* the stored queue has lost its last changes, as in a power cut */
    atomic_bool exists;     /* a call has found the stored queue */
    /* The stored policy, as the last call found it, or else the default. */
    _Atomic uint32_t order;
    _Atomic uint32_t attempts;
    _Atomic uint64_t backoff_ms;
    _Atomic uint64_t lease_ms;
    _Atomic uint64_t max_waiting;

    /* As in seen_counters. */
    _Atomic uint64_t rollbacks;
    _Atomic uint64_t offers_repeated;
    _Atomic uint64_t offers_lost;
    _Atomic uint64_t given_up_for_deaths;
};

/* ---- For the backends ---- */

/* `backend` starts zeroed, and gets the default policy. */
void sn_backend_init(sn_backend *backend, const sn_backend_ops *ops, const sn_stored *stored);

/* Whether the items that a call has answered may go on to the next step. With SEEN_FAIL_FAST, a
 * master that is down holds back only the items that need it. */
bool sn_backend_may_go_on(const sn_backend *backend, seen_status status);

seen_terms sn_backend_policy(const sn_backend *backend);
/* Fails if the policy, which was read from the store, is not one that could have been set. */
seen_status sn_backend_note_policy(sn_backend *backend, const seen_terms *policy);
/* The terms, with the fields of the policy that they lack taken from `policy`. */
seen_terms sn_terms_with_policy(const seen_terms *terms, const seen_terms *policy);

/* The task of an entry that is running. It points into the entry. */
sn_taken sn_task_of(sn_hash hash, const sn_entry *entry);
/* Passes the task on, and lowers `take->most`, to 0 if the take has all the bytes that it may. */
seen_status sn_give_task(sn_take *take, const sn_taken *task);

void sn_answer_changes(const sn_change *changes, size_t count, seen_answer answer);

/* Whether the action stores something new, and so makes the queue if there is none. */
static inline bool sn_action_stores(sn_action action) {
    return action == SN_OFFER || action == SN_KEEP;
}

/* With no queue, no task can be held, and there is nothing to remove. */
static inline seen_answer sn_answer_with_no_queue(sn_action action) {
    return action == SN_DONE || action == SN_DISCARD ? SEEN_YOURS : SEEN_BUSY;
}

/* Reads the filter's mark anew. This fails if the filter is lost. */
seen_status sn_queue_read_mark(sn_backend *backend, bool *is_marked);
/* Raises the mark, once the stored queue is whole. It also locks the workers of release 1.1 out. */
seen_status sn_queue_mark(sn_backend *backend);

/* These set the last error, with the advice to repair, and return their status. */
seen_status sn_queue_lost(const sn_backend *backend, const char *what);
seen_status sn_queue_damaged(const sn_backend *backend, const char *what);
/* Fails with SEEN_ERR_MISMATCH, which has migration/ take the call over. */
seen_status sn_queue_is_old(const sn_backend *backend);
/* Reports that the queue has been repaired, and how many entries could not be saved. */
void sn_report_repair(const sn_reporter *reporter, uint64_t lost_entries);

#endif
