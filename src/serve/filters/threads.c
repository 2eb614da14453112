/* This file passes calls from the event loop to the threads, and back. */
#include "filters/threads.h"

static void thread_main(void *context) {
    call_thread *self = context;
    uv_sem_wait(&self->wake);
    while (!self->must_exit) {
        call_run(&self->call);
        atomic_store(&self->has_finished, true);
        uv_async_send(&self->report);
        uv_sem_wait(&self->wake);
    }
}

void thread_run(call_thread *self) {
    uv_ref((uv_handle_t *)&self->report);
    uv_sem_post(&self->wake);
}

/* Runs on the event loop after a thread has signalled the end of its call. */
static void on_report(uv_async_t *report) {
    call_thread *self = report->data;
    if (atomic_exchange(&self->has_finished, false)) {
        uv_unref((uv_handle_t *)report);
        self->pool->on_done(self);
    }
}

/* Starts another idle thread. Returns false if the pool is full or the system refuses. */
static bool add_thread(thread_pool *self) {
    if (self->count == MAX_THREADS) {
        return false;
    }
    call_thread *added = &self->threads[self->count];
    added->pool = self;
    if (uv_sem_init(&added->wake, 0) != 0) {
        return false;
    }
    if (uv_thread_create(&added->thread, thread_main, added) != 0) {
        uv_sem_destroy(&added->wake);
        return false;
    }
    /* The loop made its wake-up descriptor as it started, so uv_async_init cannot fail. */
    (void)uv_async_init(self->loop, &added->report, on_report);
    added->report.data = added;
    uv_unref((uv_handle_t *)&added->report);
    self->count++;
    pool_release(self, added);
    return true;
}

bool pool_start(thread_pool *self, uv_loop_t *loop, void (*on_done)(call_thread *finished)) {
    self->loop = loop;
    self->on_done = on_done;
    return add_thread(self);
}

call_thread *pool_acquire(thread_pool *self) {
    if (self->idle_count == 0 && !add_thread(self)) {
        return NULL;
    }
    return self->idle[--self->idle_count];
}

void pool_release(thread_pool *self, call_thread *thread) {
    self->idle[self->idle_count++] = thread;
}

void pool_stop(thread_pool *self) {
    for (size_t i = 0; i < self->count; i++) {
        call_thread *each = &self->threads[i];
        each->must_exit = true;
        uv_sem_post(&each->wake);
        uv_thread_join(&each->thread);
        uv_sem_destroy(&each->wake);
        uv_close((uv_handle_t *)&each->report, NULL);
    }
}
