/* A server that speaks RedisBloom's protocol in front of libseen.
 *
 *   network/   the listener and the connections
 *   protocol/  requests from bytes, and replies to bytes
 *   commands/  what each request means
 *   filters/   the open filters, their queues, and the threads that call the library
 *
 * One thread runs the event loop and never waits for a store. A client has at most one job under
 * way, which keeps its replies in order. A filter has at most one call under way, so a slow one
 * holds one thread, and the jobs that arrive meanwhile make its next batch. */
#ifndef SEEN_SERVE_SERVE_H
#define SEEN_SERVE_SERVE_H

#include <stdbool.h>

#include "seen.h"

typedef struct serve_config {
    const char *store;    /* a folder's absolute path, or a Redis URL with no fragment */
    seen_options options; /* its parameters are for the filters that no client reserved */
    bool allow_drop;
    bool no_create;

    const char *listen;   /* HOST:PORT */
    const char *password; /* that clients must give, or NULL */
    uint64_t max_clients;
    uint64_t max_request;

    /* Takes lines for the operator, which may hold a client's bytes. */
    void (*log)(const char *format, ...) __attribute__((format(printf, 1, 2)));
    bool quiet; /* log only the address, and trouble */
} serve_config;

/* Serves until SIGINT or SIGTERM, and ignores SIGPIPE. Logs the cause of a failure. */
seen_status serve(const serve_config *config);

#endif
