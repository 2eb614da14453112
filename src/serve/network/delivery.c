/* This file asks the kernel how far a client's replies have come, and decides the fate of the wins
 * in them. delivery.h defines the words. */
#include "network/delivery.h"

#include <errno.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>

enum {
    /* An acknowledged reply counts as read after READ_IF_ACTIVE_MS if the client has gone on
     * working, after READ_IF_SILENT_MS in any case, or once its host has taken more later bytes
     * than a receive buffer holds. */
    READ_IF_ACTIVE_MS = 2000,
    READ_IF_SILENT_MS = 60000,
    LARGEST_RECEIVE_BUFFER = 8 << 20
};

/* ---- What the kernel knows ---- */

/* Returns the written position, less the bytes that the ioctl `queue` reports as still queued. A
 * Unix socket has no such queue, since its writes go straight to the reader. */
static uint64_t position_before_queue(const delivery *self, unsigned long queue) {
    int queued = 0;
    if (!self->is_tcp || ioctl(self->socket, queue, &queued) != 0 || queued <= 0) {
        return self->written;
    }
    if (self->is_shut_down) {
        queued--; /* the kernel counts the FIN as one more byte */
    }
    return self->written - MIN((uint64_t)queued, self->written);
}

static uint64_t position_transmitted(const delivery *self) {
    return position_before_queue(self, SIOCOUTQNSD);
}

static uint64_t position_acknowledged(const delivery *self) {
    return position_before_queue(self, SIOCOUTQ);
}

/* Fetches any error that the kernel holds for the socket, unless an error is known already. */
static void fetch_error(delivery *self) {
    socklen_t size = sizeof self->error;
    if (self->error == 0) {
        (void)getsockopt(self->socket, SOL_SOCKET, SO_ERROR, &self->error, &size);
    }
}

/* ---- While the connection is open ---- */

/* Returns whether the list's replies lie so far before `position` that no receive buffer could hold
 * both. If the client's host has taken that position, the client must have read the list. */
static bool is_far_behind(const win_list *list, uint64_t position) {
    return position > LARGEST_RECEIVE_BUFFER &&
           win_list_end(list) < position - LARGEST_RECEIVE_BUFFER;
}

static bool has_had_time_to_read(const delivery *self, const win_list *list, uint64_t now) {
    bool has_gone_on = win_list_end(list) <= self->presumed_read ||
                       self->heard_at >= list->won_at + READ_IF_ACTIVE_MS;
    return now - list->won_at >= (has_gone_on ? READ_IF_ACTIVE_MS : READ_IF_SILENT_MS);
}

void delivery_free_read_wins(const delivery *self, session *conversation, uint64_t now,
                             bool is_memory_tight) {
    /* This runs for each client at each tick, so it asks the kernel only if a list may be due. */
    win_list *oldest = TAILQ_FIRST(&conversation->wins);
    if (oldest == NULL || !(is_memory_tight || has_had_time_to_read(self, oldest, now) ||
                            is_far_behind(oldest, self->written))) {
        return;
    }
    uint64_t acknowledged = position_acknowledged(self);
    /* Replies back up only when the client is not reading them. */
    bool is_reading = position_transmitted(self) >= session_position(conversation);
    while (oldest != NULL && win_list_end(oldest) <= acknowledged) {
        bool is_read = is_far_behind(oldest, acknowledged) ||
                       (is_reading && (is_memory_tight || has_had_time_to_read(self, oldest, now)));
        if (!is_read) {
            return;
        }
        win_list *next = TAILQ_NEXT(oldest, link);
        session_remove_wins(conversation, oldest);
        free(oldest);
        oldest = next;
    }
}

/* Closes each win whose reply ends by the position `read`, and marks as unconfirmed each other win
 * whose reply ends by `received`. Returns whether any win lies beyond, and so is undelivered. */
static bool classify_wins(win_list *list, uint64_t read, uint64_t received) {
    bool has_undelivered = false;
    for (win *each = win_list_first(list); each != NULL; each = win_list_next(list, each)) {
        uint64_t end = win_end(list, each);
        if (end <= read) {
            win_close(list, each);
        } else if (end <= received) {
            each->state = WIN_UNCONFIRMED;
        } else {
            has_undelivered = true;
        }
    }
    return has_undelivered;
}

void delivery_save_pipeline(const delivery *self, session *conversation) {
    for (win_list *each = TAILQ_FIRST(&conversation->wins), *next = NULL; each != NULL;
         each = next) {
        next = TAILQ_NEXT(each, link);
        if (win_list_end(each) > self->presumed_read) {
            session_remove_wins(conversation, each);
            classify_wins(each, 0, UINT64_MAX); /* all become unconfirmed */
            saver_add(&conversation->kept->saver, each);
        }
    }
}

/* ---- As the connection ends ---- */

bool delivery_is_pending(delivery *self, const session *conversation) {
    const win_list *newest = TAILQ_LAST(&conversation->wins, win_lists);
    if (newest == NULL) {
        return false;
    }
    fetch_error(self);
    return self->error == 0 && win_list_end(newest) > position_acknowledged(self);
}

/* Returns the position beyond which the client has surely received nothing.
 *
 * That is usually the acknowledged position. But a client can read a reply, and reset the
 * connection, before its host has acknowledged that reply. Jedis ends every connection with a
 * reset, and so does a node-redis program that exits with later replies unread. After a reset, any
 * transmitted reply may therefore have been read. The exceptions are redis-py and go-redis, which
 * give their caller no reply of a pipeline until they have read all its replies. */
static uint64_t position_received(const delivery *self, client_library library) {
    bool reads_all_first = library == LIBRARY_REDIS_PY || library == LIBRARY_GO_REDIS;
    if (self->error == ECONNRESET && !reads_all_first) {
        return position_transmitted(self);
    }
    return position_acknowledged(self);
}

/* Returns the position up to which the client has surely read its replies. */
static uint64_t position_read(const delivery *self, const session *conversation,
                              uint64_t received) {
    bool has_closed_normally =
        self->error == 0 || (self->error == ECONNRESET && conversation->library == LIBRARY_JEDIS);
    if (has_closed_normally && received == session_position(conversation)) {
        return received;
    }
    /* A client that sends slowly and never reads looks like a client that waits for each reply. The
     * two differ only once replies back up, and then `presumed_read` cannot be trusted. Replies
     * that were never written prove nothing here, since a failed write always leaves a reply
     * behind. */
    bool has_backed_up = position_transmitted(self) < self->written || self->was_blocked;
    return has_backed_up ? 0 : MIN(self->presumed_read, received);
}

void delivery_end(delivery *self, session *conversation) {
    if (TAILQ_EMPTY(&conversation->wins)) {
        return;
    }
    fetch_error(self);
    uint64_t received = position_received(self, conversation->library);
    uint64_t read = position_read(self, conversation, received);
    /* After a normal close, the kernel would go on to deliver the wins that are about to be kept.
     * So the close is turned into a reset, which throws the queued bytes away. */
    if (received < self->written) {
        struct linger reset = {.l_onoff = 1};
        (void)setsockopt(self->socket, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    }
    for (win_list *each = TAILQ_FIRST(&conversation->wins), *next = NULL; each != NULL;
         each = next) {
        next = TAILQ_NEXT(each, link);
        session_remove_wins(conversation, each);
        if (win_list_end(each) <= read) {
            free(each);
        } else if (classify_wins(each, read, received)) {
            kept_add(conversation->kept, each);
        } else {
            saver_add(&conversation->kept->saver, each);
        }
    }
}
