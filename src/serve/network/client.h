/* This header holds the state of a connected client, and of all clients together. Four files work
 * on that state:
 *
 *   clients.c     accepts clients, and visits each of them ten times a second
 *   connection.c  reads a client's requests, submits its operations and writes its replies
 *   memory.c      decides how much memory a client may use
 *   timeouts.c    decides how long a client may wait, or may keep the server waiting
 *
 * Times are in milliseconds, by the event loop's clock. */
#ifndef SEEN_SERVE_NETWORK_CLIENT_H
#define SEEN_SERVE_NETWORK_CLIENT_H

#include "commands/dispatch.h"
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
    size_t memory;       /* as memory_update last measured it */
    size_t take_reserve; /* set aside for the reply to a take that is under way */
} client;

static inline uint64_t client_now(const client *self) {
    return uv_now(self->socket.stream.loop);
}

#endif
