/* A server that speaks RedisBloom's protocol in front of libseen.
 *
 *   network/   the listener and the connections
 *   protocol/  requests from bytes, and replies to bytes
 *   commands/  what each request means
 *   filters/   the open filters, their queues, and the threads that call the library
 *   wins/      new items that no client has been told of yet
 *   metrics/   figures for Prometheus, and a thread that serves them over HTTP
 *
 * One thread runs the event loop and never waits for a store. A client has at most one task under
 * way, which keeps its replies in order. A filter has at most one call under way, so a slow one
 * holds one thread, and the tasks that arrive meanwhile make its next batch. A client
 * whose task is late gets an error. The call goes on, and what it wins is kept for the retry. */
#ifndef SEEN_SERVE_SERVE_H
#define SEEN_SERVE_SERVE_H

#include <stdbool.h>

#include "seen.h"

typedef struct serve_config {
    seen_place *place; /* its fallback is open, so only a filter can be "not found" */
    seen_place_info place_info;
    const char *address;  /* of that place */
    seen_options options; /* its parameters are for the filters that no client reserved */
    bool allow_drop;
    bool no_create;

    const char *listen;   /* HOST:PORT, or NULL */
    const char *socket;   /* a Unix socket's path, or NULL */
    const char *metrics;  /* [HOST:]PORT for HTTP, or NULL */
    const char *password; /* that clients must give, or NULL */
    uint64_t max_clients;
    uint64_t max_request;
    uint64_t max_wait_ms; /* after which a request that waits for the store gets an error */

    /* A thread runs these around its calls of the library, during which it may lock a file. The
     * second returns false if the file was cut short meanwhile, so that nothing read is true. A
     * thread is `alone` if no other uses any of its handles. */
    void (*enter_call)(bool alone);
    bool (*leave_call)(void);

    /* A thread runs this once for a mirrored filter that is lost. `key` is fit to print. */
    void (*save_mirror)(const void *context, seen_filter *filter, const char *key);
    /* Any thread runs this to put whole lines in a new file, and to log that. `kind` is a word for
     * the file's name, and `meaning` tells what the lines are. */
    void (*save_lines)(const void *context, const char *kind, const char *meaning, const char *text,
                       size_t size);
    const void *context;

    /* Takes lines for the operator, which may hold a client's bytes. */
    void (*log)(const char *format, ...) __attribute__((format(printf, 1, 2)));
    bool quiet; /* log only the address, and trouble */
} serve_config;

/* Serves until SIGINT or SIGTERM, and ignores SIGPIPE. Logs the cause of a failure. */
seen_status serve(const serve_config *config);

#endif
