/* The listeners are where clients connect: a TCP port, a Unix socket, or both. The HTTP server uses
 * the same functions for its own port. */
#ifndef SEEN_SERVE_NETWORK_LISTENERS_H
#define SEEN_SERVE_NETWORK_LISTENERS_H

#include <uv.h>

#include "serve.h"

/* ---- TCP ports ---- */

typedef struct endpoint_text {
    char text[80];
} endpoint_text;

/* Resolves HOST:PORT, where an IPv6 host is in brackets. Returns what is wrong with it, or NULL. */
const char *endpoint_resolve(const char *text, struct sockaddr_storage *address);

/* Spells an address as HOST:PORT, in numbers. */
endpoint_text endpoint_format(const struct sockaddr_storage *address);

/* Listens on `*address`, and updates it with the port that the system chose for port 0. Returns 0
 * or a libuv error. */
int listen_on_port(uv_tcp_t *port, struct sockaddr_storage *address, int backlog,
                   uv_connection_cb on_connection);

/* ---- The listeners for clients ---- */

typedef struct listeners {
    uv_tcp_t port;
    uv_pipe_t socket;
} listeners;

/* Listens where the configuration says. Logs the addresses, or the cause of a failure. */
seen_status listeners_start(listeners *self, const serve_config *config, uv_loop_t *loop,
                            uv_connection_cb on_connection);

/* Stops listening, and removes the Unix socket's file. */
void listeners_close(listeners *self);

#endif
