/* The connections: their reads and writes, their memory and their deadlines. */
#ifndef SEEN_SERVE_NETWORK_CLIENTS_H
#define SEEN_SERVE_NETWORK_CLIENTS_H

#include "commands/dispatch.h"
#include "filters/filters.h"

typedef struct clients {
    const serve_config *config;
    filters *filters;
    TAILQ_HEAD(, client) all; /* oldest first */
    statistics statistics;
    size_t memory; /* of all their buffers */
    uint64_t next_delay_log_at;
    bool stopping;
} clients;

void clients_accept(clients *self, uv_stream_t *listener);

/* Call ten times a second. It fails the tasks that are late, drops the clients that have stalled,
 * and frees the buffers of the idle. */
void clients_sweep(clients *self);

/* Has each finish its task, send its replies, and close. */
void clients_stop(clients *self);

#endif
