/* `seen serve` is a server that speaks RedisBloom's protocol in front of libseen.
 *
 *   server.c   starts and stops everything
 *   network/   listens, and runs the clients' connections
 *   protocol/  parses requests and writes replies, in RESP
 *   commands/  gives each request its meaning
 *   filters/   keeps the filters open, and calls the library on a pool of threads
 *   wins/      holds the new items that no client has been told of yet
 *   metrics/   gathers figures for Prometheus
 *
 * These words are used throughout:
 *
 *   request    One command that a client has sent, with its arguments.
 *   operation  What a client asks of one filter. Pipelined adds or checks on the same key share an
 *              operation, and a DEL of several keys runs an operation for each key.
 *   call       The operations, of one client or of many, that a thread carries out together.
 *   win        An answer that only one caller ever gets for an item, such as the 1 of an add.
 *
 * One thread runs the event loop, and never waits for a store. A client has at most one operation
 * under way, which keeps its replies in order. A filter has at most one call under way, so a slow
 * filter occupies only one thread, and the operations that arrive meanwhile make up its next call.
 * Only a forget, or a walk over the queue, runs beside that call. A client whose operation times
 * out gets an error. The call goes on, and its wins are kept for the client's retry. */
#ifndef SEEN_SERVE_SERVE_H
#define SEEN_SERVE_SERVE_H

#include <stdbool.h>

#include "seen.h"

typedef struct serve_config {
    /* The place's fallback must be open already, so that SEEN_ERR_NOT_FOUND can only mean that a
     * client's filter is missing. */
    seen_place *place;
    seen_place_info place_info;
    const char *address;  /* of the place */
    seen_options options; /* for new filters, unless the client gives other parameters */
    bool allow_drop;      /* DEL and FLUSHDB are allowed */
    bool no_create;       /* only BF.RESERVE creates a filter */

    const char *listen;   /* HOST:PORT, or NULL */
    const char *socket;   /* a Unix socket's path, or NULL */
    const char *metrics;  /* [HOST:]PORT for HTTP, or NULL */
    const char *password; /* the password that clients must give, or NULL */
    uint64_t max_clients;
    uint64_t max_open_filters; /* serve() sets this, from the limit on descriptors */
    uint64_t max_request;      /* in bytes */
    uint64_t max_wait_ms;      /* a request that has waited this long for the store gets an error */

    /* A thread runs these two hooks around its use of the library, during which it may lock a file.
     * `alone` says that no other thread uses any of this thread's handles. leave_call returns false
     * if a filter's file was cut short meanwhile, in which case nothing that was read is true. */
    void (*enter_call)(bool alone);
    bool (*leave_call)(void);

    /* Saves the mirror of a filter that has been lost. `key` is escaped, and so safe to print. */
    void (*save_mirror)(const void *context, seen_filter *filter, const char *key);
    /* Writes whole lines to a new file, and logs its path. `kind` is a word for the file's name,
     * and `meaning` tells the operator what the lines are. Any thread may call it. */
    void (*save_lines)(const void *context, const char *kind, const char *meaning, const char *text,
                       size_t size);
    const void *context; /* for save_mirror and save_lines */

    /* Logs one line for the operator. The line may hold bytes that a client chose. */
    void (*log)(const char *format, ...) __attribute__((format(printf, 1, 2)));
    bool quiet; /* log only the addresses, and trouble */
} serve_config;

/* Serves until SIGINT or SIGTERM, and ignores SIGPIPE. Logs the cause of a failure. */
seen_status serve(const serve_config *config);

#endif
