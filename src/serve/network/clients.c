#include "network/clients.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#include "network/delivery.h"

enum {
    FIRST_READ = 4 << 10,
    LARGEST_READ = 512 << 10,

    /* Many libraries send a whole pipeline before they read, so much output must be able to wait.
     * Once all clients together hold MEMORY_BUDGET, each gets only SMALL_SHARE. */
    MAX_UNSENT = 32 << 20,
    MEMORY_BUDGET = 512 << 20,
    SMALL_SHARE = 32 << 10,
    LARGE_SHARE = 4 << 20,       /* what a busy client may keep between requests */
    MAX_WINS_MEMORY = 384 << 20, /* for the items that one client has won, and has not read of */
    LARGEST_TASK_REPLY = 2 * SEEN_MAX_PAYLOAD + 96,

    /* A large task, and any that waits behind it, may take longer than `max_wait_ms`. */
    ITEMS_PER_EXTRA_MS = 100,
    /* go-redis has one deadline, of 3 s or more, for all the replies to a pipeline. */
    PIPELINE_EXTRA_MS = 1000,
    /* A client that has no more to send closes its sending half at once. One that closes this many
     * sweeps later, while it waits for a reply, has given up. The clock would not do, because a
     * busy server reads the close late. */
    GIVEN_UP_SWEEPS = 3,
    HOLD_EXTRA_MS = 250,
    DELAY_LOG_PERIOD_MS = 10000,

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

    size_t reserved; /* for the reply to the take that is under way */

    delivery delivery;
    uv_write_t write;
    buffer sending;
    size_t sent; /* of `sending` */
    bool writing;

    uint64_t connected_at;
    uint64_t active_at;
    uint64_t requests_when_idle; /* the session's count, as of the last read that found it idle */
    uint64_t sent_at;            /* when the client sent the requests that are now being read */
    bool has_backlog;            /* they have been waiting in the kernel since then */
    uint64_t deadline;           /* of its task */
    unsigned silent_sweeps;      /* those that found it in a task since it was last heard */
    bool pipeline_failed;        /* a redis-py request has failed since the client was last idle */
    bool is_late; /* a task ran out of time, so the requests behind it fail at once */

    bool reading;
    bool input_ended;
    bool in_task;
    bool lingering; /* all is sent; a close with input unread would reset it away */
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
    size_t memory = session_memory(&self->session) + self->sending.capacity + self->reserved;
    self->all->memory += memory - self->memory;
    self->memory = memory;
}

static void on_closed(uv_handle_t *socket) {
    client *self = socket->data;
    self->all->memory -= self->memory;
    session_free(&self->session);
    buffer_free(&self->sending);
    free(self);
}

static void drop(client *self) {
    if (is_closing(self)) {
        return;
    }
    delivery_end(&self->delivery, &self->session);
    if (self->in_task) {
        filters_abandon(self->all->filters, &self->session.task);
    }
    TAILQ_REMOVE(&self->all->all, self, link);
    self->all->statistics.clients--;
    uv_close((uv_handle_t *)&self->socket, on_closed);
}

/* `error` is libuv's. */
static void drop_broken(client *self, int error) {
    self->delivery.error = -error;
    drop(self);
}

/* redis-py raises a pipeline's first error, and the caller never sees the wins beside it. */
static void conclude(client *self) {
    session *talk = &self->session;
    self->pipeline_failed |= session_conclude(talk) && talk->library == LIBRARY_REDIS_PY;
}

static void fail_late_task(client *self, bool has_begun) {
    clients *all = self->all;
    bool changes =
        self->session.task.order.verb == VERB_DROP || self->session.task.order.verb == VERB_RESERVE;
    outcome_fail(&self->session.task.outcome, SEEN_ERR_UNAVAILABLE,
                 "ERR timed out waiting for the store; send the command again%s",
                 has_begun && changes ? " (outcome unknown)" : "");
    self->is_late = true;
    if (now(self) >= all->next_delay_log_at) {
        all->config->log("the store is slow or away, so clients are getting errors");
        all->next_delay_log_at = now(self) + DELAY_LOG_PERIOD_MS;
    }
}

/* Replies to the task with an error, and leaves its call to go on. */
static void stop_waiting(client *self) {
    fail_late_task(self, filters_abandon(self->all->filters, &self->session.task));
    self->in_task = false;
    self->reserved = 0;
    conclude(self);
}

static void offer_room(uv_handle_t *socket, size_t suggested, uv_buf_t *room) {
    (void)suggested;
    client *self = socket->data;
    buffer *bytes = &self->session.received.bytes;
    /* A full buffer is read into only when nothing points into it, so it may move. */
    char *end = buffer_reserve(bytes, bytes->data == NULL ? FIRST_READ : 1);
    *room = (uv_buf_t){.base = end, .len = end != NULL ? bytes->capacity - bytes->size : 0};
}

static bool has_unsent(const client *self) {
    return self->delivery.written < session_position(&self->session);
}

/* A client that sends one request, and no more until it has had the reply, reads its replies. */
static void note_if_waited(client *self) {
    const session *talk = &self->session;
    if (!self->in_task && talk->received.bytes.size == talk->received.used && !has_unsent(self)) {
        if (talk->request_count - self->requests_when_idle <= 1) {
            self->delivery.presumed_read = self->delivery.written;
        }
        self->requests_when_idle = talk->request_count;
        self->pipeline_failed = false;
    }
}

static void receive(client *self, size_t size) {
    buffer *bytes = &self->session.received.bytes;
    note_if_waited(self);
    bytes->size += size;
    if (!self->has_backlog) {
        self->sent_at = now(self);
        self->is_late = false;
    }
    self->has_backlog &= bytes->size == bytes->capacity;
    self->silent_sweeps = 0;
    self->delivery.heard_at = now(self);
}

static void on_read(uv_stream_t *socket, ssize_t size, const uv_buf_t *room) {
    (void)room;
    client *self = socket->data;
    if (size == 0) {
        self->has_backlog = false;
    } else if (size < 0 && size != UV_EOF) {
        drop_broken(self, (int)size);
    } else if (self->lingering) {
        self->input_ended = size == UV_EOF;
        if (self->input_ended && !delivery_is_pending(&self->delivery, &self->session)) {
            drop(self);
        }
    } else if (size == UV_EOF) {
        self->input_ended = true;
        if (self->in_task && self->silent_sweeps >= GIVEN_UP_SWEEPS) {
            stop_waiting(self);
        }
        advance(self);
    } else {
        receive(self, (size_t)size);
        advance(self);
    }
}

static void set_reading(client *self, bool wanted) {
    if (wanted && !self->reading) {
        int waiting = 0;
        (void)ioctl(self->delivery.socket, FIONREAD, &waiting);
        self->has_backlog = waiting > 0;
        self->silent_sweeps = 0;
        self->delivery.heard_at = now(self);
        uv_read_start(stream_of(self), offer_room, on_read);
    } else if (!wanted && self->reading) {
        uv_read_stop(stream_of(self));
    }
    self->reading = wanted;
}

static void count_sent(client *self, size_t size) {
    self->delivery.written += size;
    self->sent += size;
    if (self->sent == self->sending.size) {
        self->sent = self->sending.size = 0;
    }
}

static void on_writable(uv_write_t *write, int error) {
    client *self = write->handle->data;
    self->writing = false;
    if (error != 0) {
        drop_broken(self, error);
    } else if (!is_closing(self)) {
        count_sent(self, 1);
        advance(self);
    }
}

/* After a failure, uv_write does not tell how much it wrote, and that decides which wins were
 * delivered. So it gets only one byte, as a way to wait for room in the kernel. */
static void write_some(client *self) {
    uv_buf_t rest = {.base = (char *)self->sending.data + self->sent,
                     .len = self->sending.size - self->sent};
    int result = uv_try_write(stream_of(self), &rest, 1);
    if (result >= 0) {
        count_sent(self, (size_t)result);
        self->delivery.was_blocked &= self->sending.size > 0;
    } else if (result == UV_EAGAIN) {
        rest.len = 1;
        result = uv_write(&self->write, stream_of(self), &rest, 1, on_writable);
        self->writing = self->delivery.was_blocked = true;
    }
    if (result < 0) {
        drop_broken(self, result);
    }
}

/* Returns whether it has made room in the session's `out`. */
static bool send_replies(client *self) {
    session *talk = &self->session;
    bool made_room = false;
    if (talk->out.bytes.failed) {
        drop(self);
    }
    while (!self->writing && !is_closing(self)) {
        if (self->sending.size == 0) {
            if (talk->out.bytes.size == 0 || talk->transaction.held) {
                break;
            }
            talk->out_start += talk->out.bytes.size;
            buffer_swap(&self->sending, &talk->out.bytes);
            made_room = true;
        }
        write_some(self);
    }
    return made_room;
}

static void linger(client *self) {
    if (self->input_ended && !delivery_is_pending(&self->delivery, &self->session)) {
        drop(self);
        return;
    }
    self->delivery.is_shut_down = shutdown(self->delivery.socket, SHUT_WR) == 0;
    self->lingering = true;
    self->session.received.bytes.size = self->session.received.used = 0;
    set_reading(self, !self->input_ended);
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
    size_t in_buffers = self->memory - MIN(self->session.wins_memory, self->memory);
    if (in_buffers > LARGE_SHARE || self->all->memory > MEMORY_BUDGET / 2) {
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

/* An entry's size is not known before it is taken, so each counts as the largest there can be. */
static uint64_t reserve_take(void *context) {
    client *self = context;
    size_t unsent = self->session.out.bytes.size;
    size_t own_room = MAX_UNSENT - MIN(unsent, MAX_UNSENT);
    size_t common_room = MEMORY_BUDGET / 2 - MIN(self->all->memory, MEMORY_BUDGET / 2);
    size_t room = MAX(MIN(own_room, common_room), SMALL_SHARE);
    uint64_t most = MIN(self->session.task.order.most, room / LARGEST_TASK_REPLY);
    self->reserved = most * LARGEST_TASK_REPLY;
    account(self);
    return most;
}

/* The time after which the client would give up on its whole pipeline, if it has such a limit. */
static uint64_t pipeline_deadline(const client *self) {
    return self->session.library == LIBRARY_GO_REDIS
               ? self->sent_at + self->all->config->max_wait_ms + PIPELINE_EXTRA_MS
               : UINT64_MAX;
}

/* Starts the clock of the submitted task. */
static void set_deadline(client *self) {
    size_t items = filters_pending_items(self->all->filters, &self->session.task);
    uint64_t wait_ms = self->all->config->max_wait_ms + items / ITEMS_PER_EXTRA_MS;
    self->deadline = MIN(now(self) + wait_ms, pipeline_deadline(self));
}

/* On false the task has failed already, and has its outcome. */
static bool start_task(client *self) {
    if (self->is_late || pipeline_deadline(self) <= now(self)) {
        fail_late_task(self, false);
        return false;
    }
    if (!filters_submit(self->all->filters, &self->session.task)) {
        return false;
    }
    set_deadline(self);
    return true;
}

static void on_task_done(void *context) {
    client *self = context;
    task *finished = &self->session.task;
    self->reserved = 0;
    /* Entries that were taken for a client that has gone would each lose an attempt. */
    self->in_task = self->input_ended && task_turn_back(finished) &&
                    filters_submit(self->all->filters, finished);
    if (!self->in_task) {
        conclude(self);
        advance(self);
    }
}

/* How many bytes of replies may wait before it takes no more requests. */
static size_t output_limit(const client *self) {
    bool short_of_memory = is_short_of_memory(self);
    if (self->session.wins_memory > (short_of_memory ? LARGE_SHARE : MAX_WINS_MEMORY)) {
        return 0;
    }
    return self->session.authenticated && !short_of_memory ? MAX_UNSENT : SMALL_SHARE;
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
    while (!self->in_task) {
        self->need = session_advance(talk, output_limit(self));
        if (self->need != NEED_TASK) {
            break;
        }
        self->in_task = start_task(self);
        if (!self->in_task) {
            conclude(self);
        }
    }
    if (self->pipeline_failed && !talk->transaction.held) {
        delivery_save_pipeline(&self->delivery, talk);
    }
    if (self->need == NEED_INPUT && self->input_ended) {
        self->need = NEED_NOTHING;
    } else if (self->need == NEED_INPUT) {
        make_room(self);
    }
}

/* Does all that can be done now. Every event on a connection ends here. */
static void advance(client *self) {
    /* A client that reads slowly must not put off the server's exit. */
    if (!self->all->stopping || !self->delivery.was_blocked) {
        self->active_at = now(self);
    }
    bool made_room = false;
    do {
        if (!self->in_task && self->need != NEED_NOTHING) {
            run_session(self);
        }
        made_room = send_replies(self);
    } while (made_room && self->need == NEED_OUTPUT && !is_closing(self));
    account(self);
    if (is_closing(self)) {
        return;
    }
    const buffer *received = &self->session.received.bytes;
    if (self->need == NEED_NOTHING && !self->writing) {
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
    fresh->session =
        (session){.config = self->config,
                  .statistics = &self->statistics,
                  .kept = self->filters->kept,
                  .id = ++self->statistics.connections,
                  .authenticated = self->config->password == NULL,
                  .task = {.done = on_task_done, .reserve_take = reserve_take, .context = fresh}};
    TAILQ_INIT(&fresh->session.wins);
    TAILQ_INSERT_TAIL(&self->all, fresh, link);
    self->statistics.clients++;
    if (uv_accept(listener, stream_of(fresh)) != 0) {
        drop(fresh);
    } else if (!has_place) {
        static char refusal[] = "-ERR max number of clients reached\r\n";
        uv_try_write(stream_of(fresh), &(uv_buf_t){.base = refusal, .len = strlen(refusal)}, 1);
        drop(fresh);
    } else {
        fresh->delivery.is_tcp = is_tcp;
        fresh->sent_at = now(fresh);
        (void)uv_fileno((uv_handle_t *)&fresh->socket, &fresh->delivery.socket);
        if (is_tcp) {
            uv_tcp_nodelay(&fresh->socket.tcp, 1);
            uv_tcp_keepalive(&fresh->socket.tcp, 1, KEEPALIVE_S);
        }
        advance(fresh);
    }
}

static bool is_overdue(client *self) {
    const session *talk = &self->session;
    uint64_t quiet_ms = now(self) - self->active_at;
    if (self->lingering && !delivery_is_pending(&self->delivery, talk)) {
        return self->input_ended || quiet_ms >= LINGER_MS;
    }
    if (!talk->authenticated && !talk->introduced) {
        return now(self) - self->connected_at >= INTRODUCTION_MS;
    }
    bool owes_us = self->lingering || talk->received.bytes.size > 0 || self->sending.size > 0 ||
                   talk->transaction.queued.bytes.size > SMALL_SHARE;
    return owes_us && quiet_ms >= (self->all->stopping ? LAST_WRITE_MS : STALL_MS);
}

/* A client must hear something in time, so a transaction's replies cannot be held for long. Then it
 * fails as a whole if its present task looks stuck, and otherwise its replies start to go out. */
static void sweep_task(client *self) {
    session *talk = &self->session;
    uint64_t max_wait_ms = self->all->config->max_wait_ms;
    self->silent_sweeps++;
    /* A healthy store can take long over this, and no item has been sent to it yet. */
    if (filters_is_preparing(self->all->filters, &talk->task)) {
        set_deadline(self);
    }
    bool hold_is_over = talk->transaction.held &&
                        now(self) - talk->transaction.began_at >= max_wait_ms + HOLD_EXTRA_MS;
    if (now(self) + (hold_is_over ? max_wait_ms / 2 : 0) >= self->deadline) {
        stop_waiting(self);
        advance(self);
    } else if (hold_is_over) {
        talk->transaction.held = false;
        advance(self);
    }
}

static void sweep(client *self) {
    session *talk = &self->session;
    size_t wins_memory = talk->wins_memory;
    delivery_confirm(&self->delivery, talk, now(self), self->all->memory > MEMORY_BUDGET / 2);
    if (talk->wins_memory < wins_memory) {
        account(self);
    }
    if (self->in_task) {
        sweep_task(self);
    } else if (self->need == NEED_OUTPUT && talk->wins_memory < wins_memory) {
        advance(self);
    } else if (is_overdue(self)) {
        drop(self);
    } else if (self->need == NEED_INPUT && now(self) - self->active_at >= IDLE_MS) {
        trim(self);
    }
}

static void stop(client *self) {
    self->session.ending = true;
    self->active_at = now(self);
    if (!self->lingering) {
        advance(self);
    }
}

void clients_sweep(clients *self) {
    for (client *each = TAILQ_FIRST(&self->all), *next = NULL; each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        sweep(each);
    }
}

void clients_stop(clients *self) {
    self->stopping = true;
    for (client *each = TAILQ_FIRST(&self->all), *next = NULL; each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        stop(each);
    }
}
