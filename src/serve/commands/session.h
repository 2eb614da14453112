/* One client's conversation: bytes in, replies and tasks out. It knows nothing of sockets. */
#ifndef SEEN_SERVE_COMMANDS_SESSION_H
#define SEEN_SERVE_COMMANDS_SESSION_H

#include "filters/task.h"
#include "protocol/reply.h"
#include "protocol/request.h"
#include "serve.h"

/* What INFO tells. */
typedef struct statistics {
    uint64_t clients;
    uint64_t connections;
    uint64_t commands;
    uint64_t open_filters;
    uint64_t calls;
    uint64_t items;
    uint64_t repeats;
    uint64_t fallback_repeats;
} statistics;

/* Bytes that hold requests, and how many of them are dealt with. */
typedef struct input {
    buffer bytes;
    size_t used;
} input;

typedef struct session {
    const serve_config *config;
    statistics *statistics;
    uint64_t id;
    buffer name;
    bool authenticated;
    bool introduced; /* it has sent a command that it was allowed to */
    bool ending;     /* take no more requests, but finish an EXEC */

    input received;
    replies out;
    request request;
    bool request_waits; /* for the task before it */

    /* A task stands for a run of requests that one call can answer. */
    task task;
    buffer parts; /* one for each of those */
    /* Replies for the finished task and returns true, or sets up another. NULL without a task. */
    bool (*conclude)(struct session *self);
    size_t wanted_field; /* BF.INFO */
    buffer keys;         /* EXISTS and DEL: those not yet asked about, last first */
    int64_t keys_found;

    struct {
        bool open;
        bool spoilt;
        size_t count;
        replies queued;
        input running;
    } transaction;
} session;

static inline bool is_executing(const session *self) {
    return self->transaction.running.used < self->transaction.running.bytes.size;
}

/* The memory that its buffers hold. */
size_t session_memory(const session *self);

/* Frees the buffers that hold nothing. Not while it has a task. */
void session_trim(session *self);

void session_free(session *self);

#endif
