/* This is the pool of threads that run calls for the event loop. libuv's own pool has only four
 * threads, which four slow filters would fill. Threads are started as they are needed. */
#ifndef SEEN_SERVE_FILTERS_THREADS_H
#define SEEN_SERVE_FILTERS_THREADS_H

#include <stdatomic.h>
#include <uv.h>

#include "filters/call.h"

enum {
    MAX_THREADS = 64
};

typedef struct call_thread {
    call call; /* belongs to the thread from thread_run until the pool's `on_done` */

    struct thread_pool *pool;
    uv_thread_t thread;
    uv_sem_t wake;
    bool must_exit;
    atomic_bool has_finished; /* hands `call` back to the event loop */
    uv_async_t report;        /* wakes the event loop, and keeps it alive while a call runs */
} call_thread;

typedef struct thread_pool {
    uv_loop_t *loop;
    /* Runs on the event loop when a thread has finished its call. It must release the thread. */
    void (*on_done)(call_thread *finished);
    void *context; /* for on_done */

    call_thread threads[MAX_THREADS];
    size_t count;
    call_thread *idle[MAX_THREADS];
    size_t idle_count;
} thread_pool;

/* Starts a zeroed pool with one thread. Returns false if that thread cannot start. */
bool pool_start(thread_pool *self, uv_loop_t *loop, void (*on_done)(call_thread *finished));

/* Takes an idle thread, or starts another. Returns NULL if no thread can be had now. */
call_thread *pool_acquire(thread_pool *self);
void pool_release(thread_pool *self, call_thread *thread);

/* Has an acquired thread run its `call`. */
void thread_run(call_thread *self);

/* Ends the threads, which must be idle. The pool must stay in memory until the loop runs again. */
void pool_stop(thread_pool *self);

#endif
