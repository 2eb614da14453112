/* These functions manage the set of connected clients. */
#ifndef SEEN_SERVE_NETWORK_CLIENTS_H
#define SEEN_SERVE_NETWORK_CLIENTS_H

#include "network/client.h"

void clients_start(clients *self, const serve_config *config, scheduler *filters,
                   statistics *counts);

/* Accepts the connection that waits on `listener`. If the server has its most clients already, and
 * none can be evicted, the new client gets an error and is closed. */
void clients_accept(clients *self, uv_stream_t *listener);

/* Fails the operations that have timed out, closes the clients that have stalled, and frees the
 * memory that idle clients hold. Call it ten times a second. */
void clients_tick(clients *self);

/* Has each client finish its operation, send its replies and close. */
void clients_stop(clients *self);

#endif
