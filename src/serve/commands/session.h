/* One client's conversation: bytes in, replies and tasks out. It knows nothing of sockets. */
#ifndef SEEN_SERVE_COMMANDS_SESSION_H
#define SEEN_SERVE_COMMANDS_SESSION_H

#include "filters/task.h"
#include "protocol/reply.h"
#include "protocol/request.h"
#include "serve.h"
#include "wins/kept.h"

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

/* By CLIENT SETINFO. Libraries differ in how they treat a pipeline, and in how they close. */
typedef enum client_library {
    LIBRARY_UNNAMED,
    LIBRARY_GO_REDIS,
    LIBRARY_JEDIS,
    LIBRARY_REDIS_PY,
    LIBRARY_OTHER
} client_library;

typedef struct session {
    const serve_config *config;
    statistics *statistics;
    kept_wins *kept;
    uint64_t id;
    buffer name;
    client_library library;
    bool authenticated;
    bool introduced; /* it has sent a command that it was allowed to */
    bool ending;     /* take no more requests, but finish an EXEC */

    input received;
    uint64_t request_count;
    replies out;
    uint64_t out_start; /* the position of `out` among all the bytes of its replies */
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

    win_lists wins; /* those in replies that the client may not have read yet, oldest first */
    size_t wins_memory;
    buffer new_wins; /* those of the task that is being concluded */

    struct {
        bool open;
        bool spoilt;
        size_t count;
        replies queued;
        input running;
        bool replying;        /* EXEC's array has begun, and is not whole yet */
        bool held;            /* none of it is sent, so that an error can still take its place */
        uint64_t reply_start; /* its position */
        uint64_t began_at;
    } transaction;
} session;

static inline bool is_executing(const session *self) {
    return self->transaction.running.used < self->transaction.running.bytes.size;
}

/* The position at which its next reply will start. */
static inline uint64_t session_position(const session *self) {
    return self->out_start + self->out.bytes.size;
}

/* Takes the list out of `wins`, and leaves it to the caller. */
void session_remove_wins(session *self, win_list *list);

/* The memory that its buffers and its wins hold. */
size_t session_memory(const session *self);

/* Frees the buffers that hold nothing. Not while it has a task. */
void session_trim(session *self);

void session_free(session *self);

#endif
