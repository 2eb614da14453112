/* A thread that runs one call at a time for the event loop. libuv's own pool has four threads,
 * which four slow filters would fill. */
#ifndef SEEN_SERVE_FILTERS_WORKER_H
#define SEEN_SERVE_FILTERS_WORKER_H

#include <stdatomic.h>
#include <uv.h>

#include "filters/call.h"

typedef struct worker {
    call call;
    void *context;
    void (*done)(struct worker *self); /* runs on the loop */

    uv_thread_t thread;
    uv_sem_t wake;
    uv_async_t report;
    atomic_bool finished; /* hands `call` back to the loop */
    bool leaving;
} worker;

bool worker_start(worker *self, uv_loop_t *loop, void (*done)(worker *self));

/* Runs `call`, which is the thread's until `done`. */
void worker_run(worker *self);

/* Ends an idle worker. Its memory must last until the loop has run again. */
void worker_stop(worker *self);

#endif
