/* What the workers write and the checker reads. history/records.py has the same layouts. */
#ifndef HISTORY_H
#define HISTORY_H

#include "seen.h"

/* Those before RELEASE ask the filter. */
typedef enum verb {
    ADD, /* in the lane QUEUED, by seen_done */
    CHECK,
    FORGET,
    CLAIM,
    OFFER,
    TAKE,
    RELEASE,
    EXTEND,
    FAIL,
    PUT_BACK,
    LIST,  /* at the end: SEEN_YOURS for an entry that is given up, and SEEN_BUSY for any other */
    LEAVE, /* the worker closes its handle, or is killed */
    VERBS
} verb;

/* One call of the library. In a log, an answer for each item follows, padded to 8 bytes.
 * A call on tasks is logged once for each, or with a count of 0 if it had none. */
typedef struct call {
    uint64_t start, end; /* CLOCK_MONOTONIC, in ns */
    uint32_t first, stride, count;
    uint32_t lease_ms;
    uint8_t worker, verb, status;
    uint8_t rollbacks;         /* how many more the handle reports than before the call */
    uint8_t mirrored, settles; /* the handle's flags after the call */
    uint16_t attempt;          /* of a task */
    /* How much the handle's counters of these names have risen. */
    uint16_t queue_rollbacks, offers_repeated;
    uint32_t offers_lost;
} call;

static inline uint32_t item_of(const call *c, uint32_t i) {
    return c->first + i * c->stride;
}

static inline size_t logged_size(const call *c) {
    return sizeof *c + ((size_t)c->count + 7) / 8 * 8;
}

/* What a fault loses. The first three are rollbacks. */
typedef enum extent {
    WHOLE_STORE,
    ONE_MASTER,   /* so of two writes of a worker, only the earlier may be lost */
    ONLY_SECTORS, /* likewise, but a mirrored filter's log is on another master */
    QUEUE_KEY,    /* a key of the queue without which no entry is lost */
    QUEUE_ENTRIES /* the key that has its entries */
} extent;

/* From `start` until every worker is past it, at `end`, a fault excuses unknown answers. A rollback
 * also excuses the writes made from `lost_from` until `lost_at`. For a lost key, every call on the
 * queue between those times needs that key. `lost_from` is UINT64_MAX if there is no such span, and
 * both are 0 if the fault loses nothing. */
typedef struct fault {
    uint64_t start, end;
    uint64_t lost_from, lost_at;
    uint64_t extent;
    uint64_t lost_entries; /* as the repair reports */
} fault;

enum {
    MAX_WORKERS = 8,
    WIDE = 128, /* items at a roll call: enough to touch every shard */
    NS_PER_MS = 1000000
};

/* The terms of the queue. */
enum {
    ATTEMPTS = 3,
    BACKOFF_MS = 40,
    TASK_LEASE_MS = 120
};

/* Items are numbers, and each lane has every fifth. */
enum {
    PLAIN,
    LEASED, /* claimed before they are added */
    FRESH,  /* added once, at a roll call, so that each rollback loses something of each worker */
    QUEUED, /* offered and claimed, but added only as tasks */
    RECRAWLED, /* forgotten and added again, if the filter is mirrored */
    LANES
};

/* Where a worker can be struck: at the steps of a checkpoint's turn, or as it sends a forget. */
typedef enum trap_point {
    BEFORE_WRITING,
    HALF_WRITTEN,
    ALL_WRITTEN,
    BEFORE_DELETING,
    BEFORE_MANIFEST,
    BEFORE_TRIMMING,
    BEFORE_FORGETTING
} trap_point;

/* A mapped file, through which the test paces the workers. */
typedef struct board {
    _Atomic uint64_t operations;    /* so far */
    _Atomic uint64_t allowed;       /* past this many, the workers only trickle */
    _Atomic uint64_t fronts[LANES]; /* how many items each lane has used */
    _Atomic uint64_t stop;
    _Atomic uint64_t roll_call;
    _Atomic uint64_t roll_call_offers; /* how many items each worker offers at a roll call */
    _Atomic uint64_t tasks;            /* how many have been taken */
    _Atomic uint64_t last_task;        /* its item */
    _Atomic uint64_t forgets;          /* how many calls have succeeded */
    _Atomic uint64_t trap_step;
    _Atomic uint64_t trap;    /* a signal, for the next worker that comes to that step */
    _Atomic uint64_t trapped; /* one more than that worker's number */
    _Atomic uint64_t answered[MAX_WORKERS];
    _Atomic uint64_t failures[MAX_WORKERS]; /* of calls */
} board;

#endif
