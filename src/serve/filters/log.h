/* Tells the operator what a call has found: that its filter was created, has grown, was rolled back
 * or has failed. */
#ifndef SEEN_SERVE_FILTERS_LOG_H
#define SEEN_SERVE_FILTERS_LOG_H

#include "filters/call.h"

/* What has been logged of one filter, so that nothing is repeated. It starts zeroed. */
typedef struct filter_log {
    /* These are of the last calls that mattered to the log. The queue may go on failing while the
     * filter answers, so its calls are followed apart. */
    seen_status status;
    seen_status queue_status;
    uint64_t bytes; /* the filter's size after its last growth */
} filter_log;

void log_call(filter_log *self, const call *finished);

#endif
