/* A win is the answer that only one caller gets for an item: 1 from an add, "claimed" from a claim,
 * and so on. The store never gives it again, so the server holds a copy of each item that was won
 * until the client has received the reply. A win_list is such a copy of some items of one task. */
#ifndef SEEN_SERVE_WINS_LIST_H
#define SEEN_SERVE_WINS_LIST_H

#include "filters/task.h"

typedef enum win_state {
    WIN_UNDELIVERED,  /* no client has been told */
    WIN_UNKNOWN,      /* the store's reply was lost, so the item may or may not have been won */
    WIN_PERHAPS_READ, /* the reply reached the client's host, and then the connection broke */
    WIN_CLOSED        /* a later request has taken it */
} win_state;

typedef struct win {
    uint32_t size;
    uint32_t reply_end : 30; /* counted from the list's `replies_start` */
    uint32_t state : 2;
    char item[];
} win;

typedef struct win_list {
    TAILQ_ENTRY(win_list) link;
    size_t memory;
    size_t open_count; /* of the wins that are not closed */

    verb verb;
    seen_item key;
    seen_item owner;
    filter_facts filter;
    uint64_t won_at;
    uint64_t asked_at; /* when a client last asked about one of these items */

    /* Positions in the bytes that the connection sends. The replies inside an EXEC are of no use
     * to the client before `transaction_end`, which is 0 for other replies. */
    uint64_t replies_start;
    uint64_t replies_end;
    uint64_t transaction_end;

    size_t size;
    char wins[]; /* followed by the bytes of the key and of the owner */
} win_list;

typedef TAILQ_HEAD(win_lists, win_list) win_lists;

/* Appends to `wins` each of `count` items of the task, from `first`, whose answer is SEEN_NEW or
 * SEEN_UNKNOWN. */
void wins_collect(buffer *wins, const task *finished, size_t first, size_t count, size_t reply_end);

/* Makes a list of what was collected, to be freed with free(), and empties `wins`. Returns NULL if
 * nothing was collected, or if memory ran out, which sets `wins->failed`. */
win_list *win_list_make(buffer *wins, const task *finished, uint64_t now);

/* The win after `previous`, or the first if that is NULL. Returns NULL after the last. */
win *win_list_next(win_list *self, const win *previous);

/* The position that the client must have read up to, to know of this win, or of all in the list. */
uint64_t win_end(const win_list *list, const win *one);
uint64_t win_list_end(const win_list *self);

void win_lists_free(win_lists *lists);

#endif
