/* A backend keeps the entries of one queue, in Redis (redis/) or in SQLite (sqlite/). It knows
 * nothing of the filter's items. queue.h explains the queue and its words.
 *
 * Threads may share a backend. It does no I/O until it is used, and it creates the stored queue
 * only when it first has something to store. */
#ifndef SEEN_QUEUE_BACKEND_H
#define SEEN_QUEUE_BACKEND_H

#include "core/hash.h"
#include "place/place.h"

enum {
    SN_LISTED_GIVEN_UP = 10000, /* how many of the entries that were last given up stay listed */
    SN_QUEUE_BATCH = 4096       /* the most changes, tasks or rows in one call */
};

/* What `apply` needs in order to change one entry. */
typedef struct sn_entry_change {
    sn_hash hash;        /* of the item, which names the entry */
    uint64_t token;      /* of the task to extend, fail or put back */
    seen_item bytes;     /* an offer's encoded sighting, or the item to park */
    seen_answer *answer; /* SEEN_SKIPPED at first */
} sn_entry_change;

/* A backend lists and copies all that it holds as rows. The kind says what a row's `bytes` and
 * `time` are. These numbers are stored, so they must not change. */
typedef enum sn_row_kind {
    SN_ROW_DUE = 0,      /* an entry that no task holds, and when it may be taken */
    SN_ROW_RUNNING = 1,  /* an entry that a task holds, and when the task's lease ends */
    SN_ROW_PARKED = 2,   /* a parked item; the time means nothing */
    SN_ROW_GIVEN_UP = 3, /* the newest body of an entry that was given up, and when it was */
    SN_ROW_TALLY = 4     /* no bytes, and `time` is the number of entries that were ever given up */
} sn_row_kind;

typedef struct sn_row {
    sn_row_kind kind;
    uint64_t time; /* Unix time in microseconds */
    sn_hash hash;
    seen_item bytes;
} sn_row;

/* These callbacks must not call the backend, and must copy any bytes that they keep. */
typedef seen_status (*sn_row_fn)(void *context, const sn_row *row);
typedef seen_status (*sn_task_fn)(void *context, seen_item body, uint32_t attempt,
                                  uint32_t sightings);

/* A request to take tasks, and its outcome. */
typedef struct sn_take {
    const seen_terms *policy;
    /* While `each_task` runs, this is the token of that task. The caller sets it to an odd number,
     * and the backend may raise it in steps of two, so it is never 0. */
    uint64_t token;
    size_t most; /* how many more tasks are wanted; the backend lowers it with each task */
    sn_task_fn each_task;
    void *context;
    bool has_parked;  /* the backend sets this if it has seen that some item is parked */
    bool rolled_back; /* the take failed and was undone, so the tasks that it gave are not valid */
} sn_take;

/* Which of the queues beside a file to delete. Each queue is named by its filter's id. */
typedef enum sn_sweep {
    SN_SWEEP_OWN,    /* the queue with the given id */
    SN_SWEEP_OTHERS, /* every queue with another id */
    SN_SWEEP_ALL
} sn_sweep;

typedef struct sn_backend sn_backend;

typedef struct sn_backend_ops {
    void (*close)(sn_backend *backend);
    /* Changes one entry for each of `changes`, as `verb` says:
     *
     * SEEN_VERB_OFFER queues the item. It answers SEEN_NEW, or SEEN_BUSY if the item has an entry
     *   already, or SEEN_OLD if it is parked. It leaves SEEN_SKIPPED if the queue is full.
     * SEEN_VERB_EXTEND, _FAIL and _PUT_BACK answer SEEN_YOURS, or SEEN_BUSY and change nothing if
     *   the entry no longer has the task's token.
     * SEEN_VERB_DONE removes the entry or the parked item, and answers SEEN_YOURS.
     * SEEN_VERB_ADD is for an item that is done, but that the filter had no room to add. It parks
     *   the item in the place of its entry, and answers SEEN_YOURS. */
    seen_status (*apply)(sn_backend *backend, seen_verb verb, const seen_terms *policy,
                         const sn_entry_change *changes, size_t count);
    /* Fails some of the tasks whose leases have expired, and then starts a task for each entry that
     * is due, up to `take->most`. */
    seen_status (*take)(sn_backend *backend, sn_take *take);
    /* Counts the entries into `info`, which starts zeroed. Unless `bytes` is NULL, it gets the
     * memory or the disk that the queue takes, and stays 0 if that is unknown. */
    seen_status (*count)(sn_backend *backend, seen_queue_info *info, uint64_t *bytes);
    /* Calls `each_row` for the rows of one kind. SN_ROW_DUE gives the running entries too, and
     * SN_ROW_GIVEN_UP gives tallies too. A row may come twice. Without `all`, the backend may stop
     * after some rows. */
    seen_status (*list)(sn_backend *backend, sn_row_kind kind, bool all, sn_row_fn each_row,
                        void *context);
    /* Stores rows that another backend has listed. Given-up rows must come oldest first. */
    seen_status (*put)(sn_backend *backend, const sn_row *rows, size_t count);
    /* Removes every row. */
    seen_status (*empty)(sn_backend *backend);
} sn_backend_ops;

/* Each kind of backend's own struct begins with this. */
struct sn_backend {
    const sn_backend_ops *ops;
    const sn_location *location; /* of the filter; it outlives the backend */
    uint64_t id;                 /* of the filter */
};

#endif
