#include "network/delivery.h"

#include <errno.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>

enum {
    /* An acknowledged reply counts as read once the client has gone on sending for BUSY_MS, or has
     * been silent for SILENT_MS, or has taken more bytes than a receive buffer holds. */
    BUSY_MS = 2000,
    SILENT_MS = 60000,
    LARGEST_RECEIVE_BUFFER = 8 << 20
};

/* `queue` is SIOCOUTQ, for the position that is acknowledged, or SIOCOUTQNSD, for the one that is
 * transmitted. A Unix socket's writes go straight to the reader. */
static uint64_t position_before(const delivery *self, unsigned long queue) {
    int queued = 0;
    if (!self->is_tcp || ioctl(self->socket, queue, &queued) != 0 || queued <= 0) {
        return self->written;
    }
    return self->written - MIN((uint64_t)queued - self->is_shut_down, self->written);
}

/* Replies back up only when the client is not reading them. */
static bool is_backed_up(const delivery *self, const session *talk) {
    return position_before(self, SIOCOUTQNSD) < session_position(talk);
}

static bool is_far_behind(const win_list *list, uint64_t position) {
    return position > LARGEST_RECEIVE_BUFFER &&
           win_list_end(list) < position - LARGEST_RECEIVE_BUFFER;
}

static bool has_had_time(const delivery *self, const win_list *list, uint64_t now) {
    bool moved_on =
        win_list_end(list) <= self->presumed_read || self->heard_at >= list->won_at + BUSY_MS;
    return now - list->won_at >= (moved_on ? BUSY_MS : SILENT_MS);
}

void delivery_confirm(const delivery *self, session *talk, uint64_t now, bool short_of_memory) {
    win_list *oldest = TAILQ_FIRST(&talk->wins);
    if (oldest == NULL || !(short_of_memory || has_had_time(self, oldest, now) ||
                            is_far_behind(oldest, self->written))) {
        return;
    }
    uint64_t acknowledged = position_before(self, SIOCOUTQ);
    bool is_reading = !is_backed_up(self, talk);
    while (oldest != NULL && win_list_end(oldest) <= acknowledged &&
           (is_far_behind(oldest, acknowledged) ||
            (is_reading && (short_of_memory || has_had_time(self, oldest, now))))) {
        win_list *next = TAILQ_NEXT(oldest, link);
        session_remove_wins(talk, oldest);
        free(oldest);
        oldest = next;
    }
}

static void read_error(delivery *self) {
    socklen_t size = sizeof self->error;
    if (self->error == 0) {
        (void)getsockopt(self->socket, SOL_SOCKET, SO_ERROR, &self->error, &size);
    }
}

bool delivery_is_pending(delivery *self, const session *talk) {
    const win_list *newest = TAILQ_LAST(&talk->wins, win_lists);
    if (newest == NULL) {
        return false;
    }
    read_error(self);
    return self->error == 0 && win_list_end(newest) > position_before(self, SIOCOUTQ);
}

/* A client can read a reply and reset the connection before its host has acknowledged that reply.
 * Jedis ends every connection so, and so does a node-redis program that exits with later replies
 * unread. Only redis-py and go-redis are known to hand their caller no reply of a pipeline before
 * they have read all of them, so only their unacknowledged replies are surely undelivered. */
static uint64_t position_received(const delivery *self, const session *talk) {
    bool reads_all_first = talk->library == LIBRARY_REDIS_PY || talk->library == LIBRARY_GO_REDIS;
    bool may_have_read = self->error == ECONNRESET && !reads_all_first;
    return position_before(self, may_have_read ? SIOCOUTQNSD : SIOCOUTQ);
}

/* The position up to which the client has surely read its replies. */
static uint64_t position_read(const delivery *self, const session *talk, uint64_t received) {
    if (self->error == 0 || (self->error == ECONNRESET && talk->library == LIBRARY_JEDIS)) {
        if (received == session_position(talk)) {
            return received;
        }
    }
    /* A slow sender that never reads looks like one that waits for each reply, until its replies
     * back up. A failed write shows nothing of that: it leaves one reply behind in any case. */
    bool backed_up = position_before(self, SIOCOUTQNSD) < self->written || self->was_blocked;
    return backed_up ? 0 : MIN(self->presumed_read, received);
}

/* Returns whether any win of the list was not received. */
static bool classify(win_list *list, uint64_t read, uint64_t received) {
    bool undelivered = false;
    for (win *each = NULL; (each = win_list_next(list, each)) != NULL;) {
        uint64_t end = win_end(list, each);
        if (end <= read) {
            each->state = WIN_CLOSED;
            list->open_count--;
        } else if (end <= received) {
            each->state = WIN_PERHAPS_READ;
        }
        undelivered |= end > received;
    }
    return undelivered;
}

void delivery_save_pipeline(const delivery *self, session *talk) {
    for (win_list *each = TAILQ_FIRST(&talk->wins), *next = NULL; each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        if (win_list_end(each) > self->presumed_read) {
            session_remove_wins(talk, each);
            classify(each, 0, UINT64_MAX);
            saver_add(&talk->kept->saver, each);
        }
    }
}

void delivery_end(delivery *self, session *talk) {
    if (TAILQ_EMPTY(&talk->wins)) {
        return;
    }
    read_error(self);
    uint64_t received = position_received(self, talk);
    uint64_t read = position_read(self, talk, received);
    if (received < self->written) { /* or the kernel would go on to deliver wins that are kept */
        struct linger reset = {.l_onoff = 1};
        (void)setsockopt(self->socket, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    }
    for (win_list *each = TAILQ_FIRST(&talk->wins), *next = NULL; each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        session_remove_wins(talk, each);
        if (win_list_end(each) <= read) {
            free(each);
        } else if (classify(each, read, received)) {
            kept_add(talk->kept, each);
        } else {
            saver_add(&talk->kept->saver, each);
        }
    }
}
