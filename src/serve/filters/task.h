/* What a client asks of one filter, and what came of it. */
#ifndef SEEN_SERVE_FILTERS_TASK_H
#define SEEN_SERVE_FILTERS_TASK_H

#include <sys/queue.h>

#include "protocol/buffer.h"
#include "seen.h"

enum {
    MAX_KEY = 1024,
    MAX_OWNER = 256,
    ERROR_SIZE = 640
};

/* An add's answer, beside the library's, for a new item that a fixed filter has no room for. */
enum {
    ANSWER_FULL = UINT8_MAX
};
#define FULL_ERROR "ERR non scaling filter is full"

typedef enum verb {
    VERB_ADD,
    VERB_CHECK,
    VERB_CLAIM,
    VERB_RELEASE,
    VERB_OFFER,
    VERB_EXTEND,
    VERB_FAIL,
    VERB_DONE,
    /* The rest have no items. */
    VERB_TAKE,
    VERB_PUT_BACK,
    VERB_COUNT_QUEUE,
    VERB_RESERVE,
    VERB_INSPECT,
    VERB_FIND,
    VERB_DROP,
    VERB_LIST /* has no key */
} verb;

typedef struct order {
    verb verb;
    seen_item key;

    /* For a missing filter. Where these are zero, the command line decides. */
    bool no_create;
    bool fixed;
    uint64_t capacity;
    double error_rate;
    uint64_t expansion;

    /* For leases. */
    seen_item owner;
    uint64_t duration_ms;

    /* For the queue. */
    seen_terms terms;
    uint64_t most; /* to take */

    bool spares_fallback; /* for a drop */
} order;

typedef struct outcome {
    seen_status status;
    char error[ERROR_SIZE]; /* the reply for a failure, with its code */
    seen_info info; /* from VERB_INSPECT, with the capacity of all layers; or after SEEN_INVALID */
    seen_queue_info queue; /* from VERB_COUNT_QUEUE */
} outcome;

/* Entries of the queue that are leased to a client, which has not been told yet. */
typedef struct taken {
    seen_task *attempts; /* to be freed */
    size_t count;
} taken;

/* From its submission until `done`, a task and the bytes that it points to must be left alone. */
typedef struct task {
    order order;
    buffer items;   /* of seen_item */
    buffer answers; /* one for each */
    buffer details; /* for the queue, a seen_task for each, with its payload or its token */
    taken taken;
    buffer names; /* from VERB_LIST, and some may be there twice */
    outcome outcome;
    void (*done)(void *context);
    void *context;

    uint64_t queued_at;
    TAILQ_ENTRY(task) link;
} task;

typedef TAILQ_HEAD(task_list, task) task_list;

/* Whether one call of the library can carry out both. */
bool orders_merge(const order *a, const order *b);

/* Turns a finished take into the task that undoes it. False if there is nothing to undo. */
bool task_turn_back(task *self);

/* Records the failure, and returns `status`. */
seen_status outcome_fail(outcome *self, seen_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
