/* Carries out a batch of jobs on one filter. This is all that runs off the event loop. */
#ifndef SEEN_SERVE_FILTERS_CALL_H
#define SEEN_SERVE_FILTERS_CALL_H

#include "filters/job.h"
#include "serve.h"

typedef struct call {
    const serve_config *config;
    const char *name;
    job_list jobs;        /* whose orders merge */
    seen_filter *evicted; /* another filter's handle, to be closed here, or NULL */

    /* The call updates these. */
    seen_filter *handle; /* or NULL */
    bool existed;        /* this server has met the filter, so its absence is a loss */
    bool created;
    outcome outcome;
} call;

/* Fills in each job's answers. */
void call_run(call *self);

#endif
