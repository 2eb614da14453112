/* Watches for the end of an outage on a thread of its own, so that lines need not wait on it. */
#ifndef SEEN_CLI_PIPELINE_PROBE_H
#define SEEN_CLI_PIPELINE_PROBE_H

#include <pthread.h>
#include <stdbool.h>

#include "seen.h"

/* Start it zeroed. It must stay in place while it runs. */
typedef struct probe {
    const char *address;
    seen_options options;
    pthread_t thread;
    bool running;
} probe;

void probe_start(probe *self, const char *address, const seen_options *options);

/* False once the store has given any answer, even a refusal. */
bool probe_is_running(probe *self);

/* Ends the process if the probe still runs, without waiting for its call to time out. */
void probe_exit_if_running(probe *self, int status);

#endif
