/* This file joins a client's session to its socket and to the scheduler. Three kinds of event move
 * a connection on: bytes arrive (on_read), an operation ends (on_operation_done), or the kernel has
 * room for more replies (on_writable). Each records what happened, and then calls
 * connection_advance. */
#include "network/clients.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#include "commands/commands.h"

enum {
    /* A large operation, and any operation that waits behind it, gets longer than `max_wait_ms`. */
    ITEMS_PER_EXTRA_MS = 100,
    /* go-redis has one deadline, of 3 s or more, for all the replies to a pipeline. */
    PIPELINE_EXTRA_MS = 1000,
    TRANSACTION_EXTRA_MS = 250,
    /* A client that simply has no more to send closes its sending half at once. A client that
     * closes it this many ticks later, while it waits for an operation, has given up. Ticks are
     * counted instead of time, because a busy server may be slow to read a prompt close. */
    GIVEN_UP_TICKS = 3,
    TIMEOUT_LOG_PERIOD_MS = 10000,
    KEEPALIVE_S = 60
};

/* ---- Closing ---- */

static bool is_closing(const client *self) {
    return uv_is_closing((const uv_handle_t *)&self->socket);
}

static void on_closed(uv_handle_t *socket) {
    client *self = socket->data;
    self->all->memory -= self->memory;
    session_free(&self->session);
    buffer_free(&self->sending);
    free(self);
}

void connection_close(client *self) {
    if (is_closing(self)) {
        return;
    }
    delivery_end(&self->delivery, &self->session);
    if (self->submission != NULL) {
        submission_abandon(self->submission);
        self->submission = NULL;
    }
    TAILQ_REMOVE(&self->all->list, self, link);
    self->all->statistics->clients--;
    uv_close((uv_handle_t *)&self->socket, on_closed);
}

/* Closes a connection whose socket has failed. A libuv error is a negated errno. */
static void close_after_error(client *self, int libuv_error) {
    self->delivery.error = -libuv_error;
    connection_close(self);
}

/* Returns whether the client has closed its half, and no win is still on its way to the client. */
static bool can_close_now(client *self) {
    return self->input == INPUT_ENDED && !delivery_is_pending(&self->delivery, &self->session);
}

/* ---- How long a client waits for the store ---- */

/* A client library that times out by itself drops its connection, and cannot tell its caller what
 * happened. So the server answers first: after `max_wait_ms`, which is shorter than any library's
 * default timeout, a request gets an error that says to send it again. */

/* Returns the time by which the whole pipeline needs its replies, or UINT64_MAX if the client's
 * library has no such limit. */
static uint64_t pipeline_deadline(const client *self) {
    if (self->session.library != LIBRARY_GO_REDIS) {
        return UINT64_MAX;
    }
    return self->pipeline.sent_at + self->all->config->max_wait_ms + PIPELINE_EXTRA_MS;
}

/* Sets the deadline of the operation that the client has submitted, counting from now. */
static void set_operation_deadline(client *self) {
    size_t items = submission_pending_items(self->submission);
    uint64_t wait_ms = self->all->config->max_wait_ms + items / ITEMS_PER_EXTRA_MS;
    self->deadline = MIN(client_now(self) + wait_ms, pipeline_deadline(self));
}

/* Returns whether the client's next operation should fail at once, without being submitted. */
static bool has_pipeline_timed_out(const client *self) {
    return self->pipeline.has_timed_out || client_now(self) >= pipeline_deadline(self);
}

/* Returns whether a running EXEC has held its replies for as long as the client can wait. */
static bool is_transaction_held_too_long(const client *self) {
    const transaction *running = &self->session.transaction;
    uint64_t max_hold_ms = self->all->config->max_wait_ms + TRANSACTION_EXTRA_MS;
    return running->state == TRANSACTION_HELD &&
           client_now(self) - running->began_at >= max_hold_ms;
}

/* A transaction that can be held no longer has its last chance to fail as a whole. So its present
 * operation then times out early if it looks stuck, having used half of its time. */
static bool has_operation_timed_out(const client *self) {
    uint64_t early_ms = is_transaction_held_too_long(self) ? self->all->config->max_wait_ms / 2 : 0;
    return client_now(self) + early_ms >= self->deadline;
}

/* Gives the session's operation the outcome of a timeout. `has_begun` says whether its call had
 * begun, and so may still take effect. */
static void record_timeout(client *self, bool has_begun) {
    operation *timed_out = &self->session.operation;
    bool is_unknown = has_begun && timed_out->arguments.action->creates_or_deletes;
    outcome_fail(&timed_out->outcome, SEEN_ERR_UNAVAILABLE,
                 "ERR timed out waiting for the store; send the command again%s",
                 is_unknown ? " (outcome unknown)" : "");
    self->pipeline.has_timed_out = true;
    clients *all = self->all;
    if (client_now(self) >= all->next_timeout_log_at) {
        all->config->log("the store is slow or away, so clients are getting errors");
        all->next_timeout_log_at = client_now(self) + TIMEOUT_LOG_PERIOD_MS;
    }
}

/* Fails the operation that the client waits for with a timeout error. A call that has begun goes
 * on, and its wins are kept. Call connection_advance afterwards. */
static void stop_waiting(client *self) {
    bool has_begun = submission_abandon(self->submission);
    self->submission = NULL;
    self->reply_reserve = 0;
    record_timeout(self, has_begun);
    session_finish_operation(&self->session);
}

void connection_tick_waiting(client *self) {
    self->silent_ticks++;
    /* Creating a filter or loading its mirror can take long on a healthy store, and no item has
     * been sent to the store yet, so that time does not count. */
    if (submission_is_preparing(self->submission)) {
        set_operation_deadline(self);
    }
    if (has_operation_timed_out(self)) {
        stop_waiting(self);
        connection_advance(self);
    } else if (is_transaction_held_too_long(self)) {
        transaction_stop_holding(&self->session.transaction);
        connection_advance(self);
    }
}

/* ---- Operations ---- */

/* Submits the session's operation. If the operation fails at once, replies to it instead. */
static void start_operation(client *self) {
    if (has_pipeline_timed_out(self)) {
        record_timeout(self, false);
    } else {
        self->submission = scheduler_submit(self->all->scheduler, &self->waiter);
    }
    if (self->submission != NULL) {
        set_operation_deadline(self);
    } else {
        session_finish_operation(&self->session);
    }
}

static void on_operation_done(void *context) {
    client *self = context;
    self->submission = NULL;
    self->reply_reserve = 0;
    /* A client that has closed its sending half may have gone. Tasks that were taken for it are put
     * back before it gets its reply, since otherwise they would wait for their leases to end. */
    if (self->input == INPUT_ENDED && turn_take_into_put_back(&self->session.operation)) {
        self->submission = scheduler_submit(self->all->scheduler, &self->waiter);
    }
    if (self->submission == NULL) {
        session_finish_operation(&self->session);
        connection_advance(self);
    }
}

/* Runs the session's requests until it waits for an operation, for input or for room to reply. */
static void run_requests(client *self) {
    session *conversation = &self->session;
    do {
        self->need = session_advance(conversation, memory_output_limit(self));
        if (self->need == NEED_OPERATION) {
            start_operation(self);
        }
    } while (self->need == NEED_OPERATION && self->submission == NULL);

    /* A held transaction can still fail as a whole, which keeps its wins, so they are not saved
     * yet. */
    if (conversation->has_pipeline_failed && conversation->transaction.state != TRANSACTION_HELD) {
        delivery_save_pipeline(&self->delivery, conversation);
    }
    if (self->need != NEED_INPUT) {
        return;
    }
    if (self->input == INPUT_ENDED) {
        self->need = NEED_CLOSE;
    } else if (!memory_prepare_input(self)) {
        reply_error(&conversation->out, "ERR the server has no memory left for large requests");
        self->need = NEED_CLOSE;
    }
}

/* ---- Reading ---- */

/* Tells libuv where to put the bytes that it is about to read. */
static void on_alloc(uv_handle_t *socket, size_t suggested, uv_buf_t *room) {
    (void)suggested;
    client *self = socket->data;
    *room = memory_input_room(self);
}

/* Call this as bytes arrive. If every earlier request has been answered and written, then those
 * bytes begin a new pipeline. If the last pipeline was a single request, then the client waited for
 * that reply before it sent more, so it is presumed to have read all its replies. */
static void detect_new_pipeline(client *self) {
    session *conversation = &self->session;
    bool is_all_answered = self->submission == NULL &&
                           conversation->received.used == conversation->received.bytes.size &&
                           self->delivery.written >= session_position(conversation);
    if (!is_all_answered) {
        return;
    }
    if (conversation->request_count - self->pipeline.requests_before <= 1) {
        self->delivery.presumed_read = self->delivery.written;
    }
    self->pipeline.requests_before = conversation->request_count;
    conversation->has_pipeline_failed = false;
}

/* Records that libuv has read `size` more bytes into the input buffer. */
static void record_input(client *self, size_t size) {
    buffer *bytes = &self->session.received.bytes;
    detect_new_pipeline(self);
    bytes->size += size;
    if (!self->pipeline.has_backlog) {
        self->pipeline.sent_at = client_now(self);
        self->pipeline.has_timed_out = false;
    }
    /* A read that leaves room has emptied the kernel's buffer. */
    if (bytes->size < bytes->capacity) {
        self->pipeline.has_backlog = false;
    }
    self->silent_ticks = 0;
    self->delivery.heard_at = client_now(self);
}

static void on_end_of_input(client *self) {
    self->input = INPUT_ENDED; /* libuv has stopped reading by itself */
    if (self->is_lingering) {
        if (can_close_now(self)) {
            connection_close(self);
        }
        return;
    }
    if (self->submission != NULL && self->silent_ticks >= GIVEN_UP_TICKS) {
        stop_waiting(self);
    }
    connection_advance(self);
}

static void on_read(uv_stream_t *socket, ssize_t size, const uv_buf_t *room) {
    (void)room;
    client *self = socket->data;
    if (size == 0) { /* the kernel had nothing to read */
        self->pipeline.has_backlog = false;
    } else if (size == UV_EOF) {
        on_end_of_input(self);
    } else if (size < 0) {
        close_after_error(self, (int)size);
    } else if (!self->is_lingering) { /* a lingering client's input is thrown away */
        record_input(self, (size_t)size);
        connection_advance(self);
    }
}

/* Starts or stops reading, unless the input has ended. */
static void set_reading(client *self, bool wanted) {
    if (wanted && self->input == INPUT_PAUSED) {
        /* Bytes that arrived during the pause belong to the pipeline that was being read. */
        int unread = 0;
        (void)ioctl(self->delivery.socket, FIONREAD, &unread);
        self->pipeline.has_backlog = unread > 0;
        self->silent_ticks = 0;
        self->delivery.heard_at = client_now(self);
        self->input = INPUT_READING;
        uv_read_start(&self->socket.stream, on_alloc, on_read);
    } else if (!wanted && self->input == INPUT_READING) {
        self->input = INPUT_PAUSED;
        uv_read_stop(&self->socket.stream);
    }
}

/* ---- Writing ---- */

static void record_written(client *self, size_t size) {
    self->delivery.written += size;
    self->sent += size;
    if (self->sent == self->sending.size) {
        self->sent = self->sending.size = 0;
    }
}

/* Runs when the one-byte write of write_some has ended. */
static void on_writable(uv_write_t *write, int error) {
    client *self = write->handle->data;
    self->is_writing = false;
    if (error != 0) {
        close_after_error(self, error);
    } else if (!is_closing(self)) {
        record_written(self, 1);
        connection_advance(self);
    }
}

/* Writes as much of `sending` as the kernel takes now, or starts waiting if it takes nothing.
 *
 * When uv_write fails, it does not tell how much it wrote, and that amount decides which wins were
 * delivered. So uv_write is given only one byte, as a way to wait for room in the kernel. */
static void write_some(client *self) {
    uv_buf_t rest = {.base = (char *)self->sending.data + self->sent,
                     .len = self->sending.size - self->sent};
    int result = uv_try_write(&self->socket.stream, &rest, 1);
    if (result >= 0) {
        record_written(self, (size_t)result);
        if (self->sending.size == 0) {
            self->delivery.was_blocked = false;
        }
    } else if (result == UV_EAGAIN) {
        rest.len = 1;
        result = uv_write(&self->write, &self->socket.stream, &rest, 1, on_writable);
        self->is_writing = self->delivery.was_blocked = true;
    }
    if (result < 0) {
        close_after_error(self, result);
    }
}

/* Writes replies until none is left or the kernel is full. Returns whether it has emptied the
 * session's `out`, which then has room for more replies. */
static bool write_replies(client *self) {
    session *conversation = &self->session;
    buffer *out = &conversation->out.bytes;
    bool has_emptied_out = false;
    if (out->failed) { /* a reply is missing, so the later replies would be misread */
        connection_close(self);
    }
    while (!self->is_writing && !is_closing(self)) {
        if (self->sending.size == 0) {
            if (out->size == 0 || conversation->transaction.state == TRANSACTION_HELD) {
                break;
            }
            conversation->out_start += out->size;
            buffer_swap(&self->sending, out);
            has_emptied_out = true;
        }
        write_some(self);
    }
    return has_emptied_out;
}

/* ---- The whole connection ---- */

/* Ends a connection whose last reply has been written. Unless it can close now, it shuts the
 * sending half, and throws input away until the client closes too, or until the connection times
 * out. */
static void close_or_linger(client *self) {
    if (can_close_now(self)) {
        connection_close(self);
        return;
    }
    self->delivery.is_shut_down = shutdown(self->delivery.socket, SHUT_WR) == 0;
    self->is_lingering = true;
    self->session.received.bytes.size = self->session.received.used = 0;
    set_reading(self, true);
}

void connection_advance(client *self) {
    /* A client that reads slowly must not put off the server's exit, so its events do not count. */
    if (!(self->all->is_stopping && self->delivery.was_blocked)) {
        self->active_at = client_now(self);
    }
    bool has_room_to_reply = false;
    do {
        if (self->submission == NULL && self->need != NEED_CLOSE) {
            run_requests(self);
        }
        has_room_to_reply = write_replies(self);
    } while (self->need == NEED_OUTPUT && has_room_to_reply && !is_closing(self));
    memory_update(self);
    if (is_closing(self)) {
        return;
    }
    if (self->need == NEED_CLOSE && !self->is_writing) {
        close_or_linger(self);
        return;
    }
    /* A full input buffer would have to move to take more. That is safe only at NEED_INPUT, since
     * at any other time an operation or a waiting request may point into the buffer. */
    const buffer *received = &self->session.received.bytes;
    set_reading(self, self->need == NEED_INPUT || received->size < received->capacity);
}

static peer peer_over_tcp(const uv_tcp_t *socket) {
    peer found = {0};
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address = {.v6 = {0}};
    int size = sizeof address;
    (void)uv_tcp_getpeername(socket, &address.any, &size);
    if (address.any.sa_family == AF_INET6) {
        memcpy(found.host, &address.v6.sin6_addr, sizeof address.v6.sin6_addr);
    } else {
        memcpy(found.host, &address.v4.sin_addr, sizeof address.v4.sin_addr);
    }
    return found;
}

static peer peer_over_unix_socket(int socket) {
    struct ucred credentials = {0};
    socklen_t size = sizeof credentials;
    (void)getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size);
    return (peer){.process = (uint32_t)credentials.pid, .user = credentials.uid};
}

bool connection_accept(client *self, clients *all, uv_stream_t *listener) {
    bool is_tcp = listener->type == UV_TCP;
    if (is_tcp) {
        (void)uv_tcp_init(listener->loop, &self->socket.tcp);
    } else {
        (void)uv_pipe_init(listener->loop, &self->socket.pipe, 0);
    }
    self->socket.stream.data = self;
    self->all = all;
    self->connected_at = self->pipeline.sent_at = client_now(self);
    session_start(&self->session, all->config, listener->loop, all->statistics,
                  all->scheduler->kept);
    self->waiter = (waiter){.operation = &self->session.operation,
                            .reserve_reply = memory_reserve_reply,
                            .on_done = on_operation_done,
                            .context = self};
    TAILQ_INSERT_TAIL(&all->list, self, link);
    all->statistics->clients++;
    if (uv_accept(listener, &self->socket.stream) != 0) {
        return false;
    }
    self->delivery.is_tcp = is_tcp;
    (void)uv_fileno((uv_handle_t *)&self->socket, &self->delivery.socket);
    self->session.peer =
        is_tcp ? peer_over_tcp(&self->socket.tcp) : peer_over_unix_socket(self->delivery.socket);
    if (is_tcp) {
        uv_tcp_nodelay(&self->socket.tcp, 1);
        uv_tcp_keepalive(&self->socket.tcp, 1, KEEPALIVE_S);
    }
    return true;
}
