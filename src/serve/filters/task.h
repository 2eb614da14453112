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

/* The filter that gave a task's answers. */
typedef struct filter_facts {
    uint64_t id;
    uint64_t window_ms;
    uint32_t type;
    uint32_t handle_number; /* rises each time that the filter is opened */
    bool settles;           /* that handle has SEEN_INFO_SETTLES */
} filter_facts;

typedef struct outcome {
    seen_status status;
    char error[ERROR_SIZE]; /* the reply for a failure, with its code */
    filter_facts filter;
    seen_info info;        /* from VERB_INSPECT, with the capacity of all layers */
    seen_queue_info queue; /* from VERB_COUNT_QUEUE */
} outcome;

/* Entries of the queue that are leased to a client, which has not been told yet. */
typedef struct taken {
    seen_task *attempts; /* to be freed */
    size_t count;
} taken;

/* A client's task points into its requests. The filters work on a copy with bytes of its own, so
 * that the client can stop waiting while the call goes on. */
typedef struct task {
    order order;
    buffer items;   /* of seen_item */
    buffer answers; /* one for each */
    buffer details; /* for the queue, a seen_task for each, with its payload or its token */
    taken taken;
    buffer names; /* from VERB_LIST, and some may be there twice */
    outcome outcome;
    void (*done)(void *context);
    /* Runs as the call of a take begins, and gives the most entries that there is room for. */
    uint64_t (*reserve_take)(void *context);
    void *context;

    /* In a client's task, the copy; in the copy, the client's task. NULL once they have parted. */
    struct task *twin;
    bool in_call;
    uint64_t queued_at;
    TAILQ_ENTRY(task) link;
} task;

typedef TAILQ_HEAD(task_list, task) task_list;

/* Whether the verb's SEEN_NEW is a win: an answer that only one caller gets for an item. */
bool verb_has_wins(verb action);

/* Whether one call of the library can carry out both. */
bool orders_merge(const order *a, const order *b);

/* Copies the item's bytes to `*room`, points the item there, and advances `*room`. */
void move_item(seen_item *item, char **room);

/* Makes the task's twin, and moves its `taken` and its `names` there. NULL when out of memory. */
task *task_copy(task *original);

/* Gives a copy's results to its twin, if it still has one, and frees the copy. */
void task_return(task *copy);

/* Turns a finished take into the task that undoes it. False if there is nothing to undo. */
bool task_turn_back(task *self);

/* Whether the store failed, as opposed to refusing a request as RedisBloom would. */
bool is_store_failure(const outcome *self);

/* Records the failure, and returns `status`. */
seen_status outcome_fail(outcome *self, seen_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
