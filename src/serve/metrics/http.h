/* This is a minimal HTTP server, enough for Prometheus and for health checks. It has a thread and
 * an event loop of its own, so neither its clients nor its handler can hold up the RESP clients. */
#ifndef SEEN_SERVE_METRICS_HTTP_H
#define SEEN_SERVE_METRICS_HTTP_H

#include <stddef.h>
#include <sys/socket.h>

typedef struct http_response {
    const char *status;       /* such as "200 OK" */
    const char *content_type; /* NULL for plain text */
    char *body;               /* from malloc, and the server frees it; or NULL */
    size_t body_size;
} http_response;

/* Answers a GET or a HEAD of `path`, which has no query. It runs on the server's thread, for one
 * request at a time, and it may block. */
typedef http_response http_handler(void *context, const char *path);

typedef struct http_server http_server;

/* Starts serving on `*address`, and updates that with the port that the system chose for port 0.
 * Returns 0, or a libuv error. */
int http_start(struct sockaddr_storage *address, http_handler *handler, void *context,
               http_server **started);

/* Waits for any running handler, closes all connections, and frees the server. Accepts NULL. */
void http_stop(http_server *self);

#endif
