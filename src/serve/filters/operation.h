/* An operation is what a client asks of one filter: its arguments, its items and its result.
 *
 * A client's operation points into the client's input buffer. The threads never use it. They work
 * on a *submission*, which holds a copy with its own bytes, so that a client can stop waiting, or
 * disconnect, while the call goes on. */
#ifndef SEEN_SERVE_FILTERS_OPERATION_H
#define SEEN_SERVE_FILTERS_OPERATION_H

#include <sys/queue.h>

#include "protocol/reply.h"
#include "serve.h"

enum {
    MAX_KEY = 1024,
    MAX_OWNER = 256,
    MAX_REASON = 255 /* the library keeps no more */
};

/* ---- Keys. A client's key is the name of a filter. ---- */

typedef struct printable_key {
    char text[3 * MAX_KEY + 1];
} printable_key;

/* Escapes the key as in the name of its file, or in its URL. The key must have passed key_check. */
printable_key key_to_print(seen_item key);

/* ---- What is asked ---- */

/* Says what a call does about the filter's handle before it runs an action. */
typedef enum filter_access {
    ACCESS_NONE,  /* it does not open the filter */
    ACCESS_OPEN,  /* it opens the filter; an add, a claim or an offer may create a missing filter */
    ACCESS_WRITE, /* it opens the filter, or creates it as an add would */
    ACCESS_PROBE, /* it opens the filter; even a missing foreign key is only "not found" */
    ACCESS_CREATE /* it opens the filter, or creates it even under --no-create */
} filter_access;

struct arguments;
struct call;

/* An action is the code that carries out an operation, on a thread. A command chooses the action,
 * and actions.c or queue_actions.c defines it. */
typedef struct action {
    seen_status (*run)(struct call *self);
    filter_access access;
    bool has_items;          /* it applies a seen_verb to items, and gives an answer for each */
    bool creates_or_deletes; /* so a second try gets another reply if the first has taken effect */
    bool uses_queue;         /* it always does; for an action with items, the verb decides */
    bool is_slow;            /* its time grows with the queue, so other calls do not wait for it */
    /* Where the store decides how large the reply is, this returns the most bytes that it needs. */
    size_t (*largest_reply)(const struct arguments *asked);
} action;

extern const action items_action;   /* applies the arguments' seen_verb to the item_batch */
extern const action inspect_action; /* fills in the outcome's `info` */
extern const action exists_action;  /* is SEEN_ERR_NOT_FOUND if the key has no filter */
extern const action reserve_action; /* creates the filter, or is SEEN_ERR_EXISTS */
extern const action drop_action;    /* deletes the filter */
extern const action list_action;    /* pushes the store's filters onto `names`; has no key */

extern const action take_action;         /* takes tasks from the queue, into `taken` */
extern const action put_back_action;     /* returns the tasks in `taken` to the queue */
extern const action count_queue_action;  /* fills in the outcome's `queue` */
extern const action set_policy_action;   /* stores the arguments' `terms` */
extern const action check_offers_action; /* see offers.h; no client asks for it */

/* These work on the entries in the arguments' `states`. If the item_batch has items, they work only
 * on the entries of those items, which get no answers. */
extern const action list_entries_action;   /* fills in `page` */
extern const action retry_entries_action;  /* counts them in the outcome's `changed` */
extern const action remove_entries_action; /* likewise */

typedef struct arguments {
    const action *action;
    seen_verb verb; /* 0, which is no verb, unless the action has items */
    seen_item key;

    /* How to create a missing filter. Where these are zero, the server's options decide. */
    bool no_create;
    bool nonscaling;
    uint64_t capacity;
    double error_rate;
    uint64_t expansion;

    /* For a claim or a release. */
    seen_item owner;
    uint64_t duration_ms; /* the lease, or the cooldown */

    /* For the queue. */
    seen_terms terms;  /* with no reason, since that would need a NUL at its end */
    seen_item reason;  /* for a fail */
    uint32_t states;   /* of the entries to list, retry or remove */
    uint64_t count;    /* the most tasks to take, or entries to list */
    size_t reply_room; /* the bytes that those may fill; the scheduler sets it */

    /* For a listing of entries. */
    uint64_t offset; /* how many to pass over */
    void (*write_entry)(replies *out, const seen_entry *entry);
    bool resp3;

    bool spare_fallback; /* a drop leaves the filter alone if it is the server's fallback */
} arguments;

/* Returns whether one call of the library can carry out two operations with these arguments. */
bool arguments_can_merge(const arguments *a, const arguments *b);

/* Returns whether SEEN_NEW from this verb is a win, which only one caller gets for an item. */
bool verb_has_wins(seen_verb verb);

/* A batch is items and their answers, as parallel arrays. */
typedef struct item_batch {
    buffer items;    /* of seen_item */
    buffer payloads; /* of seen_item; empty except for an offer */
    buffer tokens;   /* of uint64_t; empty except for an extend or a fail */
    buffer answers;  /* of seen_answer; each is SEEN_SKIPPED until the item is answered */
} item_batch;

static inline size_t item_batch_count(const item_batch *self) {
    return self->answers.size / sizeof(seen_answer);
}

bool item_batch_has_answer(const item_batch *self, seen_answer answer);
void item_batch_append(item_batch *self, const item_batch *more);
bool item_batch_is_out_of_memory(const item_batch *self);

/* Empties the batch, and keeps its memory. */
void item_batch_clear(item_batch *self);
void item_batch_free(item_batch *self);

/* ---- What came of it ---- */

/* Describes the filter that gave some answers, so that a kept win can be matched with it later. */
typedef struct filter_identity {
    uint64_t id;
    uint64_t window_ms;
    uint32_t type;          /* a seen_type */
    uint32_t handle_number; /* rises each time that the server opens the filter */
    bool settles;           /* that handle has SEEN_INFO_SETTLES */
} filter_identity;

typedef struct outcome {
    seen_status status;
    char error[640]; /* the error reply for a failure, starting with its code */
    /* The failure is that of a full NONSCALING filter. The repeats have their answers, and each
     * item that is still SEEN_SKIPPED is a new item that the filter refused. */
    bool is_nonscaling_full;
    filter_identity filter;
    seen_info info;        /* from inspect_action; its capacity is the sum of all layers' */
    seen_queue_info queue; /* from count_queue_action */
    seen_terms policy;     /* the queue's, from an extend, a take, a count or a change of policy */
    uint64_t changed;      /* the entries that were retried or removed */
} outcome;

/* Records a failure with its error reply, and returns `status`. */
seen_status outcome_fail(outcome *self, seen_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
seen_status outcome_out_of_memory(outcome *self);

/* Returns SEEN_OK if the store can have a filter of this name, and otherwise fills in `failure`. */
seen_status key_check(const serve_config *config, seen_item key, outcome *failure);

/* Returns whether the store failed, as opposed to refusing a request as RedisBloom would. */
bool outcome_is_store_failure(const outcome *self);

/* Holds the tasks that a take has leased, until the client is told of them or they are put back. */
typedef struct taken_tasks {
    buffer tasks;  /* of seen_task */
    buffer blocks; /* of pointers: the results of seen_take, which the tasks point into */
} taken_tasks;

static inline size_t taken_tasks_count(const taken_tasks *self) {
    return self->tasks.size / sizeof(seen_task);
}

/* Takes over a result of seen_take. Returns false, and takes nothing, if memory ran out. */
bool taken_tasks_add(taken_tasks *self, seen_task *block, size_t count);

/* Frees the tasks, and leaves `self` empty. */
void taken_tasks_free(taken_tasks *self);

/* Holds some of a queue's entries, already encoded for the reply. */
typedef struct entry_page {
    replies entries;
    size_t count;
    bool has_more;
} entry_page;

/* Frees the entries, and leaves the page empty. */
void entry_page_free(entry_page *self);

typedef struct operation {
    arguments arguments;
    item_batch batch;
    taken_tasks taken;
    entry_page page;
    buffer names; /* from list_action: a stack of names, in which a name may occur twice */
    outcome outcome;
} operation;

/* Turns a finished take into the operation that puts its tasks back. Returns false, and changes
 * nothing, if the operation is no take or has taken nothing. */
bool turn_take_into_put_back(operation *finished);

/* ---- The copy that the threads work on ---- */

/* A waiter stands for the client that waits for an operation. The event loop runs its hooks. */
typedef struct waiter {
    operation *operation;
    /* Runs as the call of a take or a listing begins. It sets aside memory for the reply, up to
     * `wanted` bytes, and returns how much. */
    size_t (*reserve_reply)(void *context, size_t wanted);
    /* Runs once `operation` holds the results. */
    void (*on_done)(void *context);
    void *context;
} waiter;

typedef struct submission {
    operation operation;  /* its batch lies in this allocation, so it must not grow or be freed */
    const waiter *waiter; /* NULL if no client is waiting */

    /* The scheduler sets these. */
    struct served_filter *filter;
    bool has_begun; /* it has left the filter's waiting list */
    uint64_t queued_at;
    TAILQ_ENTRY(submission) link;
} submission;

typedef TAILQ_HEAD(submission_list, submission) submission_list;

/* Copies an operation, and takes over its taken tasks. `client` is NULL if nobody will wait for it.
 * Returns NULL if memory ran out. */
submission *submission_make(operation *original, const waiter *client);

/* Moves the results to the waiter's operation, if there still is a waiter, and frees `self`. */
void submission_end(submission *self);

/* Copies the item's bytes to `*room`, points the item at the copy, and moves `*room` past it. */
void item_move_to(seen_item *item, char **room);

#endif
