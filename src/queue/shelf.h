/* A shelf is where a queue's entries lie: in Redis, or in SQLite. It knows nothing of the filter.
 * Threads may share one. It does no I/O until it is used, and only an offer or a put makes one. */
#ifndef SEEN_QUEUE_SHELF_H
#define SEEN_QUEUE_SHELF_H

#include "core/hash.h"
#include "place/place.h"

enum {
    SN_LISTED_GIVEN_UP = 10000,
    SN_SHELF_BATCH = 4096 /* the most slips, tasks or rows in one call */
};

/* What one call says of one entry. */
typedef struct sn_slip {
    sn_hash hash;
    uint64_t token;
    seen_item bytes;     /* an offer's sighting, or the item to park */
    seen_answer *answer; /* SEEN_SKIPPED at first */
} sn_slip;

/* All that a shelf holds is rows. Their numbers are stored. */
typedef enum sn_row_kind {
    SN_ROW_DUE = 0,      /* an entry, and when it is due */
    SN_ROW_RUNNING = 1,  /* an entry, and when its lease ends */
    SN_ROW_PARKED = 2,   /* an item */
    SN_ROW_GIVEN_UP = 3, /* a body, and when */
    SN_ROW_TALLY = 4     /* in place of a time, how many were given up */
} sn_row_kind;

typedef struct sn_row {
    sn_row_kind kind;
    uint64_t time; /* Unix time in microseconds */
    sn_hash hash;
    seen_item bytes;
} sn_row;

/* Neither may call the shelf. */
typedef seen_status (*sn_row_fn)(void *context, const sn_row *row);
typedef seen_status (*sn_task_fn)(void *context, seen_item body, uint32_t attempt,
                                  uint32_t sightings);

typedef struct sn_take {
    const seen_terms *terms;
    /* Odd. The shelf may raise it by twos, and a task has the one that it finds here. */
    uint64_t token;
    size_t most; /* it falls with each task */
    sn_task_fn each_task;
    void *context;
    bool has_parked; /* set if it has met a parked item */
    bool undone;     /* set if it has failed in a way that takes its tasks back */
} sn_take;

/* Which of the queues at an address go, by a filter's id. */
typedef enum sn_sweep {
    SN_SWEEP_OWN,
    SN_SWEEP_OTHERS,
    SN_SWEEP_ALL
} sn_sweep;

typedef struct sn_shelf sn_shelf;

typedef struct sn_shelf_ops {
    void (*close)(sn_shelf *shelf);
    /* Changes one entry for each slip, as `verb` says:
     *
     * SEEN_VERB_OFFER queues the item. It answers SEEN_NEW, or SEEN_BUSY if the item has an entry
     *   already, or SEEN_OLD if it is parked. It leaves SEEN_SKIPPED if the queue is full.
     * SEEN_VERB_EXTEND, _FAIL and _PUT_BACK need the token, and answer SEEN_YOURS or SEEN_BUSY.
     * SEEN_VERB_DONE removes the entry, and answers SEEN_YOURS.
     * SEEN_VERB_ADD is for an item that is done, but that the filter had no room to add. It *parks*
     *   the item in the place of its entry until there is room, and answers SEEN_YOURS. */
    seen_status (*apply)(sn_shelf *shelf, seen_verb verb, const seen_terms *terms,
                         const sn_slip *slips, size_t count);
    /* First fails some of the entries whose leases have run out. */
    seen_status (*take)(sn_shelf *shelf, sn_take *take);
    /* `bytes`, which may be NULL, gets the memory or the disk that it takes; 0 if that is unknown.
     */
    seen_status (*count)(sn_shelf *shelf, seen_queue_info *info, uint64_t *bytes);
    /* SN_ROW_DUE gives the running entries too, and SN_ROW_GIVEN_UP the tally. A row may come
     * twice. Without `all`, some are enough. */
    seen_status (*list)(sn_shelf *shelf, sn_row_kind kind, bool all, sn_row_fn each_row,
                        void *context);
    seen_status (*put)(sn_shelf *shelf, const sn_row *rows, size_t count);
    seen_status (*empty)(sn_shelf *shelf);
} sn_shelf_ops;

struct sn_shelf {
    const sn_shelf_ops *ops;
    const sn_location *location; /* the filter's, which outlives the shelf */
    uint64_t id;                 /* the filter's */
};

#endif
