/* This header holds the state of a connected client, and of all clients together. Three files work
 * on that state:
 *
 *   clients.c     accepts clients, visits each ten times a second, and closes those that stall
 *   connection.c  reads a client's requests, submits its operations and writes its replies
 *   memory.c      decides how much memory a client may use
 *
 * Times are in milliseconds, by the event loop's clock. */
#ifndef SEEN_SERVE_NETWORK_CLIENTS_H
#define SEEN_SERVE_NETWORK_CLIENTS_H

#include "commands/session.h"
#include "filters/scheduler.h"
#include "network/delivery.h"

enum {
    /* A client may always have this many bytes of unfinished requests, or of unsent replies. */
    SMALL_SHARE = 32 << 10
};

typedef struct clients {
    const serve_config *config;
    scheduler *scheduler;
    statistics *statistics;
    TAILQ_HEAD(, client) list; /* oldest first */
    size_t memory;             /* the sum of each client's `memory` */
    uint64_t next_timeout_log_at;
    bool is_stopping;
} clients;

typedef enum input_state {
    INPUT_PAUSED,  /* the server is not reading, as when the input buffer is full */
    INPUT_READING, /* libuv watches the socket */
    INPUT_ENDED    /* the client has closed its sending half */
} input_state;

/* A pipeline is the requests that a client sent together, without waiting for their replies. The
 * server can only infer where a pipeline begins and ends. */
typedef struct pipeline {
    uint64_t sent_at;         /* when the client sent the requests that are now being read */
    uint64_t requests_before; /* the session's `request_count` as the pipeline began */
    bool has_backlog;         /* more of the pipeline has been waiting in the kernel since then */
    bool has_timed_out;       /* an operation timed out, so the requests behind it fail at once */
} pipeline;

typedef struct client {
    union {
        uv_stream_t stream;
        uv_tcp_t tcp;
        uv_pipe_t pipe;
    } socket;
    clients *all;
    TAILQ_ENTRY(client) link;
    uint64_t connected_at;
    uint64_t active_at; /* the last event on the connection */

    session session;
    session_need need; /* what the session last asked for */

    /* Reading. */
    input_state input;
    pipeline pipeline;

    /* The operation that the client waits for. */
    waiter waiter;
    submission *submission; /* NULL if it waits for none */
    uint64_t deadline;
    unsigned silent_ticks; /* the ticks that found it waiting, since it last sent anything */

    /* Writing. Replies move from the session's `out` to `sending`, and from there to the kernel. */
    buffer sending;
    size_t sent; /* the bytes of `sending` that the kernel has taken */
    uv_write_t write;
    bool is_writing; /* `write` is under way */
    /* The last reply has been written, and the server waits for the client to close. Closing first,
     * with input unread, would send a reset, which could destroy replies that are still unread. */
    bool is_lingering;
    delivery delivery;

    /* Memory. */
    size_t memory;        /* as memory_update last measured it */
    size_t reply_reserve; /* set aside for the reply to a take or a listing that is under way */
} client;

static inline uint64_t client_now(const client *self) {
    return uv_now(self->socket.stream.loop);
}

/* ---- All clients; see clients.c ---- */

void clients_start(clients *self, const serve_config *config, scheduler *filters,
                   statistics *counts);

/* Accepts the connection that waits on `listener`. If the server has `max_clients` already, and
 * none can be evicted, the new client gets an error and is closed. */
void clients_accept(clients *self, uv_stream_t *listener);

/* Fails the operations that have timed out, closes the clients that have stalled, and frees the
 * memory that idle clients hold. Call it ten times a second. */
void clients_tick(clients *self);

/* Has each client finish its operation, send its replies and close. */
void clients_stop(clients *self);

/* ---- One client's connection; see connection.c ---- */

/* Sets up a zeroed client that came from calloc, adds it to `all`, and accepts the connection that
 * waits on `listener`. Returns false if accepting failed; the client must then be closed. */
bool connection_accept(client *self, clients *all, uv_stream_t *listener);

/* Does all that can be done for the client now: it runs requests, writes replies, and then reads
 * more or begins to close. Every event on a connection ends in this call. */
void connection_advance(client *self);

/* Applies the time limits to a client that waits for an operation. Call it at each tick. */
void connection_tick_waiting(client *self);

/* Closes the connection at once, and keeps or saves the wins that the client may not have read. The
 * client's memory is freed later, by the event loop. A second call does nothing. */
void connection_close(client *self);

/* ---- The memory budget; see memory.c ---- */

/* Measures the client's memory again, and updates the total of all clients. */
void memory_update(client *self);

/* Returns whether the clients together hold more than half of the budget. */
bool memory_is_tight(const clients *all);

/* Frees the client's buffers that hold nothing. The client must have no operation. */
void memory_trim(client *self);

/* Makes the input buffer ready for more bytes, when the session needs input. Returns false if the
 * client's unfinished request is larger than the server can afford now. */
bool memory_prepare_input(client *self);

/* Returns the free end of the input buffer, which grows if it is full. The length is 0 if memory
 * ran out. */
uv_buf_t memory_input_room(client *self);

/* Returns how many bytes of replies may wait before the client's requests are held up. */
size_t memory_output_limit(const client *self);

/* Sets memory aside for the reply to a take or a listing, and returns how many bytes that reply may
 * have. This is a waiter's reserve_reply, whose context is the client. */
size_t memory_reserve_reply(void *context, size_t wanted);

#endif
