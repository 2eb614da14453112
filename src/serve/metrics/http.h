/* /metrics and /healthz. They have a thread and connections of their own, so a store that hangs
 * holds up no client, and is told of before a scrape times out. */
#ifndef SEEN_SERVE_METRICS_HTTP_H
#define SEEN_SERVE_METRICS_HTTP_H

#include "filters/filters.h"

typedef struct http_server http_server;

/* Logs its address, or the cause of a failure. */
seen_status http_start(const serve_config *config, filters *served, http_server **started);

/* Takes NULL too. */
void http_stop(http_server *self);

#endif
