/* A session is the state of one client's conversation. Bytes go in, and replies and operations come
 * out. It knows nothing of sockets or threads. Its owner puts bytes in `received`, calls
 * session_advance, and does what that function asks for.
 *
 * Positions are as in wins/list.h: they count the bytes of all the session's replies. */
#ifndef SEEN_SERVE_COMMANDS_SESSION_H
#define SEEN_SERVE_COMMANDS_SESSION_H

#include "filters/operation.h"
#include "protocol/reply.h"
#include "protocol/request.h"
#include "serve.h"
#include "statistics.h"
#include "wins/kept.h"

/* Holds requests as bytes. */
typedef struct input {
    buffer bytes;
    size_t used; /* how many of the bytes have been parsed */
} input;

/* The client's library, as it names itself with CLIENT SETINFO. Libraries differ in how they treat
 * a pipeline, and in how they close a connection. */
typedef enum client_library {
    LIBRARY_OTHER,
    LIBRARY_GO_REDIS,
    LIBRARY_JEDIS,
    LIBRARY_REDIS_PY
} client_library;

/* Says where a connection comes from. A member that is not known is zero. */
typedef struct peer {
    uint8_t host[16]; /* over TCP: the IPv4 or IPv6 address */
    uint32_t process; /* over a Unix socket, unless the process is in another container */
    uint32_t user;    /* over a Unix socket */
} peer;

/* transaction.c describes how a transaction moves through these states. */
typedef enum transaction_state {
    TRANSACTION_NONE,
    TRANSACTION_QUEUING,  /* MULTI has been sent */
    TRANSACTION_REJECTED, /* likewise, but a command has been refused, so EXEC will fail */
    TRANSACTION_HELD,     /* EXEC is running, and its replies are held back */
    TRANSACTION_STREAMING /* EXEC is running, and its replies are sent as they come */
} transaction_state;

typedef struct transaction {
    transaction_state state;
    replies queued;       /* the commands since MULTI, encoded again in RESP */
    size_t queued_count;  /* of those commands */
    input running;        /* the commands that EXEC is running */
    uint64_t reply_start; /* the position of EXEC's reply */
    uint64_t began_at;    /* when EXEC began */
} transaction;

/* Returns whether a running EXEC has commands that it has yet to parse. */
static inline bool transaction_has_commands_left(const transaction *self) {
    return self->running.used < self->running.bytes.size;
}

/* Describes the reply that is owed to one of the requests whose items are in the operation. */
typedef struct pending_reply {
    size_t item_count;
    bool is_array; /* or else it is a single answer, as for BF.ADD */
} pending_reply;

typedef enum command_progress {
    COMMAND_REPLIED,
    COMMAND_CONTINUES /* it has set up a further operation, as for the next key of a DEL */
} command_progress;

typedef struct session session;

/* Deals with the result of the session's operation. */
typedef command_progress result_handler(session *self);

struct session {
    const serve_config *config;
    uv_loop_t *loop; /* only its clock is used */
    statistics *statistics;
    kept_wins *kept;

    /* The client. */
    uint64_t id;
    peer peer; /* the owner sets it */
    buffer name;
    client_library library;
    bool is_authenticated;
    bool has_run_command; /* since it was authenticated */
    bool is_ending;       /* it takes no more requests, but it finishes a running EXEC */

    /* Requests and replies. */
    input received;
    request request;         /* the last request that was parsed */
    bool is_request_waiting; /* that request cannot run until the operation has finished */
    uint64_t request_count;
    replies out;        /* the replies that have not been handed to the socket */
    uint64_t out_start; /* the position of the first byte in `out` */
    transaction transaction;

    /* The operation that is being gathered, or is under way. */
    operation operation;
    result_handler *on_result; /* NULL if there is no operation */
    buffer pending_replies;    /* of pending_reply, for an operation on items */
    size_t info_field;         /* for BF.INFO: the field that was asked for */
    buffer keys_left;          /* for EXISTS, DEL and FLUSHDB: a stack of names */
    int64_t keys_found;        /* for EXISTS and DEL */

    /* The wins in replies that the client may not have read yet, oldest first. */
    win_lists wins;
    size_t wins_memory;
    win_collector new_wins;
    /* The client is redis-py, and a command in its present pipeline has failed. redis-py raises a
     * pipeline's first error, so its caller will never see the wins in the other replies. */
    bool has_pipeline_failed;
};

/* ---- Driving a session ---- */

/* Starts the session of a new client. */
void session_start(session *self, const serve_config *config, uv_loop_t *loop, statistics *counts,
                   kept_wins *kept);

typedef enum session_need {
    NEED_INPUT, /* append more bytes to `received` */
    /* Run the session's operation, and then call session_finish_operation. The operation points
     * into `received`, so that buffer must not move meanwhile. */
    NEED_OPERATION,
    NEED_OUTPUT, /* send the replies in `out`, to make room for more */
    NEED_CLOSE   /* send the replies in `out`, and close the connection */
} session_need;

/* Runs requests until the session needs something. It takes no further request once `out` holds
 * `output_limit` bytes. */
session_need session_advance(session *self, size_t output_limit);

/* Writes the replies for the operation, which now has its outcome. */
void session_finish_operation(session *self);

/* Returns the bytes that the session's buffers and wins take up. */
size_t session_memory(const session *self);

/* Frees the buffers that hold nothing. The session must have no operation. */
void session_trim(session *self);

/* Frees everything except `wins`, which the caller must have dealt with. */
void session_free(session *self);

/* ---- For the commands, and for the delivery of wins ---- */

/* Sets up an operation. Once it has run, `on_result` writes the command's reply. */
static inline void session_set_operation(session *self, arguments asked,
                                         result_handler *on_result) {
    self->operation.arguments = asked;
    self->on_result = on_result;
}

static inline bool session_has_operation(const session *self) {
    return self->on_result != NULL;
}

/* Returns the position at which the next reply will start. */
static inline uint64_t session_position(const session *self) {
    return self->out_start + self->out.bytes.size;
}

/* Takes a list out of `wins`. The caller then owns the list. */
static inline void session_remove_wins(session *self, win_list *list) {
    TAILQ_REMOVE(&self->wins, list, link);
    self->wins_memory -= list->memory;
}

#endif
