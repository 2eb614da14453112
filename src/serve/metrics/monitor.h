/* The monitor answers /metrics and /healthz for `seen serve --metrics`. It has its own thread and
 * its own connections to the store, so a store that hangs holds up no client. */
#ifndef SEEN_SERVE_METRICS_MONITOR_H
#define SEEN_SERVE_METRICS_MONITOR_H

#include "filters/table.h"

typedef struct monitor monitor;

/* Logs the monitor's address, or the cause of a failure. Call monitor_stop in either case. */
seen_status monitor_start(const serve_config *config, filter_table *filters, monitor **started);

/* Accepts NULL. */
void monitor_stop(monitor *self);

#endif
