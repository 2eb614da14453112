/* One client's conversation: bytes in, replies and jobs out. It knows nothing of sockets. */
#ifndef SEEN_SERVE_COMMANDS_SESSION_H
#define SEEN_SERVE_COMMANDS_SESSION_H

#include "filters/job.h"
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
    bool request_waits; /* for the job before it */

    /* A job stands for a run of requests that one call can answer. */
    job job;
    buffer parts; /* one for each of those */
    /* Replies for the finished job and returns true, or sets up another. NULL without a job. */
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

typedef enum session_need {
    NEED_INPUT,
    NEED_JOB,    /* run `job`, leave `received` where it is, and then call session_conclude */
    NEED_OUTPUT, /* send what is in `out` */
    NEED_NOTHING
} session_need;

/* Takes requests until it needs something, or `out` holds `output_limit` bytes. */
session_need session_advance(session *self, size_t output_limit);

void session_conclude(session *self);

/* The memory that its buffers hold. */
size_t session_memory(const session *self);

/* Frees the buffers that hold nothing. Not while it has a job. */
void session_trim(session *self);

void session_free(session *self);

#endif
