/* This file holds the limits on the clients' memory.
 *
 * Many libraries send a whole pipeline before they read any reply, so a client must be able to
 * leave much output unread. But many such clients must not exhaust the server, so the limits depend
 * on what all clients hold together. Past half the budget, memory is *tight*: buffers are freed as
 * soon as they are empty, and takes are small. Past the whole budget it is *exhausted*: each client
 * gets only a small share, and larger requests and tasks are refused. */
#include "network/clients.h"

#include <string.h>
#include <sys/param.h>

enum {
    BUDGET = 512 << 20,
    TIGHT = BUDGET / 2,
    BUDGET_IN_LARGEST_REQUESTS = 4, /* a large --max-request raises the budget to this many */

    /* These limits are for one client. */
    MAX_UNSENT_REPLIES = 32 << 20,
    MAX_UNREAD_WINS = 384 << 20,
    MAX_UNREAD_WINS_IF_EXHAUSTED = 4 << 20,
    MAX_RETAINED_BUFFERS = 4 << 20, /* what it may keep between requests */

    FIRST_READ = 4 << 10,
    LARGEST_READ = 512 << 10,

    /* A take or a listing gets only a part of the room that is left, since those on other filters
     * may run at the same time. But it gets room for the largest task or entry. */
    REPLIES_SHARING_ROOM = 8,
    MIN_REPLY_ROOM = 8 * SEEN_MAX_PAYLOAD
};

void memory_update(client *self) {
    size_t memory = session_memory(&self->session) + self->sending.capacity + self->reply_reserve;
    self->all->memory = self->all->memory - self->memory + memory;
    self->memory = memory;
}

bool memory_is_tight(const clients *all) {
    return all->memory > TIGHT;
}

static bool memory_is_exhausted(const clients *all) {
    return all->memory > BUDGET &&
           all->memory / BUDGET_IN_LARGEST_REQUESTS > all->config->max_request;
}

void memory_trim(client *self) {
    session_trim(&self->session);
    if (self->sending.size == 0) {
        buffer_free(&self->sending);
    }
    memory_update(self);
}

/* ---- Requests ---- */

/* Drops the requests that have been parsed, and moves any partial request to the front. */
static void compact(input *received) {
    buffer *bytes = &received->bytes;
    if (received->used > 0) {
        bytes->size -= received->used;
        memmove(bytes->data, (char *)bytes->data + received->used, bytes->size);
        received->used = 0;
    }
}

bool memory_prepare_input(client *self) {
    buffer *bytes = &self->session.received.bytes;
    if (bytes->data == NULL) {
        return true;
    }
    bool was_full = bytes->size == bytes->capacity;
    compact(&self->session.received);
    size_t in_buffers = self->memory - MIN(self->session.wins_memory, self->memory);
    if (in_buffers > MAX_RETAINED_BUFFERS || memory_is_tight(self->all)) {
        memory_trim(self);
    } else if (was_full && bytes->capacity < LARGEST_READ) {
        /* A read has filled the buffer, so the buffer doubles, which makes the batches larger. */
        buffer_reserve(bytes, 2 * bytes->capacity - bytes->size);
    }
    size_t unfinished = bytes->size + self->session.transaction.queued.bytes.size;
    return unfinished <= SMALL_SHARE || !memory_is_exhausted(self->all);
}

uv_buf_t memory_input_room(client *self) {
    buffer *bytes = &self->session.received.bytes;
    char *end = buffer_reserve(bytes, bytes->data == NULL ? FIRST_READ : 1);
    return (uv_buf_t){.base = end, .len = end != NULL ? bytes->capacity - bytes->size : 0};
}

/* ---- Replies ---- */

size_t memory_output_limit(const client *self) {
    bool is_exhausted = memory_is_exhausted(self->all);
    size_t max_wins = is_exhausted ? MAX_UNREAD_WINS_IF_EXHAUSTED : MAX_UNREAD_WINS;
    if (self->session.wins_memory > max_wins) {
        return 0;
    }
    return self->session.is_authenticated && !is_exhausted ? MAX_UNSENT_REPLIES : SMALL_SHARE;
}

static size_t room_under(size_t limit, size_t used) {
    return used < limit ? limit - used : 0;
}

size_t memory_reserve_reply(void *context, size_t wanted) {
    client *self = context;
    size_t own_room = room_under(MAX_UNSENT_REPLIES, self->session.out.bytes.size);
    size_t shared_room = room_under(TIGHT, self->all->memory) / REPLIES_SHARING_ROOM;
    size_t room = memory_is_exhausted(self->all) ? SMALL_SHARE
                                                 : MAX(MIN(own_room, shared_room), MIN_REPLY_ROOM);
    self->reply_reserve = MIN(room, wanted);
    memory_update(self);
    return self->reply_reserve;
}
