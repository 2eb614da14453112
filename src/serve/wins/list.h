/* A win is an answer that only one caller gets for an item: 1 from an add, "claimed" from a claim,
 * and so on. The store never gives that answer again, so if the reply is lost, nobody fetches the
 * item. The server therefore holds a copy of each won item until the client has read the reply.
 *
 * A win_list holds such copies for one operation. It belongs first to the client's session. If the
 * reply is delivered (network/delivery.h), the list is freed. Otherwise it is kept for a retry
 * (kept.h), or saved to a file (saver.h).
 *
 * A *position* counts the bytes of all the replies on a connection, from its start. */
#ifndef SEEN_SERVE_WINS_LIST_H
#define SEEN_SERVE_WINS_LIST_H

#include "filters/operation.h"

typedef enum win_state {
    WIN_UNDELIVERED, /* no client has been told */
    WIN_UNKNOWN,     /* the store's reply was lost, so the item may or may not have been won */
    WIN_UNCONFIRMED, /* the reply reached the client's host, but the client may not have read it */
    WIN_CLOSED       /* a client has been told, so nothing more is owed */
} win_state;

/* Wins are packed one after another, and each takes up only as much room as its item needs. */
typedef struct win {
    uint32_t size;           /* of the item */
    uint32_t reply_end : 30; /* where its reply ends, counted from the list's `replies_start` */
    uint32_t state : 2;      /* a win_state */
    char item[];
} win;

typedef struct win_list {
    TAILQ_ENTRY(win_list) link;
    size_t memory;     /* the size of this allocation */
    size_t open_count; /* of the wins that are not WIN_CLOSED */

    /* The operation that won. */
    seen_verb verb;
    seen_item key;
    seen_item owner;
    filter_identity filter;
    uint64_t won_at;   /* by the event loop's clock, in milliseconds */
    uint64_t asked_at; /* when a client last asked about one of these items */
    uint64_t kept_ns;  /* when the list was kept, by uv_hrtime */

    /* The positions of the operation's replies. */
    uint64_t replies_start;
    uint64_t replies_end;
    /* A reply inside EXEC's array is of no use to the client until the array has ended, at this
     * position. It is UINT64_MAX while the EXEC is running, and 0 for any other reply. */
    uint64_t transaction_end;

    size_t wins_size;
    char wins[]; /* followed by the bytes that `key` and `owner` point to */
} win_list;

typedef TAILQ_HEAD(win_lists, win_list) win_lists;

/* Gathers the wins of an operation, request by request, for a list. A zeroed collector is empty. */
typedef struct win_collector {
    buffer wins;
    size_t count;
} win_collector;

/* Collects those of the operation's `count` items from index `first` that are, or may be, wins. */
void wins_collect(win_collector *self, const operation *finished, size_t first, size_t count,
                  size_t reply_end);

/* Makes a list of the collected wins, to be freed with free(), and empties the collector. Returns
 * NULL if nothing was collected, or if memory ran out, which sets `failed` in the collector's
 * buffer. */
win_list *win_list_make(win_collector *collected, const operation *finished, uint64_t now);

/* These step through a list. Each returns NULL when there is no further win. */
win *win_list_first(win_list *self);
win *win_list_next(win_list *self, const win *previous);

void win_close(win_list *list, win *told);

/* Each returns the position up to which the client must have read, to know of one win, or of all
 * the wins in the list. */
uint64_t win_end(const win_list *list, const win *one);
uint64_t win_list_end(const win_list *self);

void win_lists_free(win_lists *lists);

#endif
