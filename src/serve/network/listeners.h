/* Where clients connect: a TCP port, a Unix socket, or both. */
#ifndef SEEN_SERVE_NETWORK_LISTENERS_H
#define SEEN_SERVE_NETWORK_LISTENERS_H

#include <uv.h>

#include "serve.h"

typedef struct listeners {
    uv_tcp_t port;
    uv_pipe_t socket;
} listeners;

/* Logs the addresses, or the cause of a failure. */
seen_status listeners_start(listeners *self, const serve_config *config, uv_loop_t *loop,
                            uv_connection_cb on_connection);

/* That removes the socket's file too. */
void listeners_close(listeners *self);

#endif
