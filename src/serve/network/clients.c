#include "network/clients.h"

#include <stdlib.h>
#include <string.h>

enum {
    FIRST_READ = 4 << 10,
    LARGEST_READ = 512 << 10,

    /* Many libraries send a whole pipeline before they read, so much output must be able to wait.
     * Once all clients together hold MEMORY_BUDGET, each gets only SMALL_SHARE. */
    MAX_UNSENT = 32 << 20,
    MEMORY_BUDGET = 512 << 20,
    SMALL_SHARE = 32 << 10,
    LARGE_SHARE = 4 << 20, /* what a busy client may keep between requests */

    IDLE_MS = 1000,
    LINGER_MS = 500,
    LAST_WRITE_MS = 5000,
    INTRODUCTION_MS = 10000,
    STALL_MS = 60000,
    KEEPALIVE_S = 60
};

typedef struct client {
    union {
        uv_stream_t stream;
        uv_tcp_t tcp;
        uv_pipe_t pipe;
    } socket;
    clients *all;
    TAILQ_ENTRY(client) link;
    session session;
    session_need need;
    size_t memory; /* its part of all->memory */

    uv_write_t write;
    uv_shutdown_t shutdown;
    buffer sending;
    size_t unsent_at_sweep;
    uint64_t connected_at;
    uint64_t active_at;

    bool reading;
    bool input_ended;
    bool in_task;
    bool lingering; /* all is sent; a close with input unread would reset it away */
    bool closed;
} client;

static void advance(client *self);

static uv_stream_t *stream_of(client *self) {
    return &self->socket.stream;
}

static bool is_closing(client *self) {
    return uv_is_closing((uv_handle_t *)&self->socket);
}

static uint64_t now(const client *self) {
    return uv_now(self->socket.stream.loop);
}

static void account(client *self) {
    size_t memory = session_memory(&self->session) + self->sending.capacity;
    self->all->memory += memory - self->memory;
    self->memory = memory;
}

/* A worker may still be reading the buffers of a closed connection. */
static void free_if_unused(client *self) {
    if (self->closed && !self->in_task) {
        self->all->memory -= self->memory;
        session_free(&self->session);
        buffer_free(&self->sending);
        free(self);
    }
}

static void on_closed(uv_handle_t *socket) {
    client *self = socket->data;
    self->closed = true;
    free_if_unused(self);
}

static void drop(client *self) {
    if (!is_closing(self)) {
        TAILQ_REMOVE(&self->all->all, self, link);
        self->all->statistics.clients--;
        uv_close((uv_handle_t *)&self->socket, on_closed);
    }
}

static void offer_room(uv_handle_t *socket, size_t suggested, uv_buf_t *room) {
    (void)suggested;
    client *self = socket->data;
    buffer *bytes = &self->session.received.bytes;
    /* A full buffer is read into only when nothing points into it, so it may move. */
    char *end = buffer_reserve(bytes, bytes->data == NULL ? FIRST_READ : 1);
    *room = (uv_buf_t){.base = end, .len = end != NULL ? bytes->capacity - bytes->size : 0};
}

static void on_read(uv_stream_t *socket, ssize_t size, const uv_buf_t *room) {
    (void)room;
    client *self = socket->data;
    if (size < 0 && (size != UV_EOF || self->lingering)) {
        drop(self);
    } else if (size != 0 && !self->lingering) {
        self->input_ended = size == UV_EOF;
        self->session.received.bytes.size += size > 0 ? (size_t)size : 0;
        advance(self);
    }
}

static void set_reading(client *self, bool wanted) {
    if (wanted && !self->reading) {
        uv_read_start(stream_of(self), offer_room, on_read);
    } else if (!wanted && self->reading) {
        uv_read_stop(stream_of(self));
    }
    self->reading = wanted;
}

static void on_written(uv_write_t *write, int error) {
    client *self = write->handle->data;
    self->sending.size = 0;
    if (error != 0) {
        drop(self);
    } else if (!is_closing(self)) {
        advance(self);
    }
}

static void send_replies(client *self) {
    buffer *waiting = &self->session.out.bytes;
    if (waiting->failed) {
        drop(self);
    } else if (self->sending.size == 0 && waiting->size > 0) {
        buffer_swap(&self->sending, waiting);
        uv_buf_t bytes = {.base = self->sending.data, .len = self->sending.size};
        if (uv_write(&self->write, stream_of(self), &bytes, 1, on_written) != 0) {
            drop(self);
        }
    }
}

static void linger(client *self) {
    if (self->input_ended || uv_shutdown(&self->shutdown, stream_of(self), NULL) != 0) {
        drop(self);
        return;
    }
    self->lingering = true;
    self->session.received.bytes.size = self->session.received.used = 0;
    set_reading(self, true);
}

static bool is_short_of_memory(const client *self) {
    size_t largest_request = self->all->config->max_request;
    return self->all->memory > MEMORY_BUDGET && self->all->memory / 4 > largest_request;
}

/* Frees the buffers that hold nothing. */
static void trim(client *self) {
    session_trim(&self->session);
    if (self->sending.size == 0) {
        buffer_free(&self->sending);
    }
    account(self);
}

/* Moves the partial request to the front. A buffer that reads keep filling grows. */
static void make_room(client *self) {
    input *received = &self->session.received;
    buffer *bytes = &received->bytes;
    if (bytes->data == NULL) {
        return;
    }
    bool was_full = bytes->size == bytes->capacity;
    if (received->used > 0) {
        bytes->size -= received->used;
        memmove(bytes->data, (char *)bytes->data + received->used, bytes->size);
        received->used = 0;
    }
    if (self->memory > LARGE_SHARE || self->all->memory > MEMORY_BUDGET / 2) {
        trim(self);
    } else if (was_full && bytes->capacity < LARGEST_READ) {
        buffer_reserve(bytes, 2 * bytes->capacity - bytes->size);
    }
    size_t unfinished = bytes->size + self->session.transaction.queued.bytes.size;
    if (unfinished > SMALL_SHARE && is_short_of_memory(self)) {
        reply_error(&self->session.out, "ERR the server has no memory left for large requests");
        self->need = NEED_NOTHING;
    }
}

static void on_task_done(void *context) {
    client *self = context;
    task *finished = &self->session.task;
    /* Entries that were taken for a client that has gone would each lose an attempt. */
    self->in_task = (is_closing(self) || self->input_ended) && task_turn_back(finished) &&
                    filters_submit(self->all->filters, finished);
    if (self->in_task) {
        return;
    }
    if (is_closing(self)) {
        free_if_unused(self);
    } else {
        session_conclude(&self->session);
        advance(self);
    }
}

static void run_session(client *self) {
    session *talk = &self->session;
    const filters *open = self->all->filters;
    statistics *counts = &self->all->statistics;
    counts->open_filters = open->resting_count;
    counts->calls = open->calls;
    counts->items = open->items;
    counts->repeats = open->repeats;
    counts->fallback_repeats = open->fallback_repeats;
    bool trusted = talk->authenticated && !is_short_of_memory(self);
    while (!self->in_task) {
        self->need = session_advance(talk, trusted ? MAX_UNSENT : SMALL_SHARE);
        if (self->need != NEED_TASK) {
            break;
        }
        self->in_task = filters_submit(self->all->filters, &talk->task);
        if (!self->in_task) {
            session_conclude(talk);
        }
    }
    if (self->need == NEED_INPUT && self->input_ended) {
        self->need = NEED_NOTHING;
    } else if (self->need == NEED_INPUT) {
        make_room(self);
    }
}

/* Does all that can be done now. Every event on a connection ends here. */
static void advance(client *self) {
    self->active_at = now(self);
    if (!self->in_task && self->need != NEED_NOTHING) {
        run_session(self);
    }
    account(self);
    send_replies(self);
    if (is_closing(self)) {
        return;
    }
    const buffer *received = &self->session.received.bytes;
    if (self->need == NEED_NOTHING && self->sending.size == 0) {
        linger(self);
    } else {
        bool has_room = self->need == NEED_INPUT || received->size < received->capacity;
        set_reading(self, has_room && !self->input_ended);
    }
}

/* Connections that have shown no right to be here give way to one that may have. */
static bool evict_stranger(clients *self) {
    client *each = NULL;
    TAILQ_FOREACH(each, &self->all, link) {
        bool had_time = now(each) - each->connected_at >= INTRODUCTION_MS;
        if (each->lingering || !each->session.authenticated ||
            (!each->session.introduced && had_time)) {
            drop(each);
            return true;
        }
    }
    return false;
}

void clients_accept(clients *self, uv_stream_t *listener) {
    client *fresh = calloc(1, sizeof *fresh);
    if (fresh == NULL) { /* libuv accepts no more until this connection is taken */
        self->config->log("out of memory: no more clients can connect");
        return;
    }
    bool has_place = self->statistics.clients < self->config->max_clients || evict_stranger(self);
    bool is_tcp = listener->type == UV_TCP;
    (void)(is_tcp ? uv_tcp_init(listener->loop, &fresh->socket.tcp)
                  : uv_pipe_init(listener->loop, &fresh->socket.pipe, 0));
    fresh->socket.stream.data = fresh;
    fresh->all = self;
    fresh->connected_at = now(fresh);
    fresh->session = (session){.config = self->config,
                               .statistics = &self->statistics,
                               .id = ++self->statistics.connections,
                               .authenticated = self->config->password == NULL,
                               .task = {.done = on_task_done, .context = fresh}};
    TAILQ_INSERT_TAIL(&self->all, fresh, link);
    self->statistics.clients++;
    if (uv_accept(listener, stream_of(fresh)) != 0) {
        drop(fresh);
    } else if (!has_place) {
        static char refusal[] = "-ERR max number of clients reached\r\n";
        uv_try_write(stream_of(fresh), &(uv_buf_t){.base = refusal, .len = strlen(refusal)}, 1);
        drop(fresh);
    } else {
        if (is_tcp) {
            uv_tcp_nodelay(&fresh->socket.tcp, 1);
            uv_tcp_keepalive(&fresh->socket.tcp, 1, KEEPALIVE_S);
        }
        advance(fresh);
    }
}

static bool is_overdue(const client *self) {
    const session *talk = &self->session;
    uint64_t quiet_ms = now(self) - self->active_at;
    if (self->lingering) {
        return quiet_ms >= LINGER_MS;
    }
    if (!talk->authenticated && !talk->introduced) {
        return now(self) - self->connected_at >= INTRODUCTION_MS;
    }
    bool owes_us = talk->received.bytes.size > 0 || self->sending.size > 0 ||
                   talk->transaction.queued.bytes.size > SMALL_SHARE;
    return owes_us && quiet_ms >= (self->all->stopping ? LAST_WRITE_MS : STALL_MS);
}

static void sweep(client *self) {
    size_t unsent = uv_stream_get_write_queue_size(stream_of(self));
    if (unsent != self->unsent_at_sweep && !self->all->stopping) {
        self->unsent_at_sweep = unsent;
        self->active_at = now(self);
    }
    if (is_overdue(self)) {
        drop(self);
    } else if (self->need == NEED_INPUT && now(self) - self->active_at >= IDLE_MS) {
        trim(self);
    }
}

static void stop(client *self) {
    self->session.ending = true;
    if (!self->lingering) {
        advance(self);
    }
}

void clients_sweep(clients *self) {
    for (client *each = TAILQ_FIRST(&self->all), *next = NULL; each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        if (!each->in_task) {
            sweep(each);
        }
    }
}

void clients_stop(clients *self) {
    self->stopping = true;
    for (client *each = TAILQ_FIRST(&self->all), *next = NULL; each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        stop(each);
    }
}
