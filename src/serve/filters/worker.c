#include "filters/worker.h"

#include <string.h>

#include "filters/perform.h"

/* The next call opens the file anew. */
static void write_off(call *spoiled) {
    task *each = NULL;
    TAILQ_FOREACH(each, &spoiled->tasks, link) {
        each->taken.count = 0; /* they may be seen ones; their leases run out */
        if (each->answers.size > 0) {
            memset(each->answers.data, each->order.verb == VERB_CHECK ? SEEN_SKIPPED : SEEN_UNKNOWN,
                   each->answers.size);
        }
    }
    seen_close(spoiled->handle);
    spoiled->handle = NULL;
    spoiled->rolled_back = false;
    spoiled->outcome.filter.id = 0; /* an item that is old in the new content is not ours */
    outcome_fail(&spoiled->outcome, SEEN_ERR_LOST,
                 "ERR the file was cut short or overwritten while in use, or its disk failed");
}

static void work(void *context) {
    worker *self = context;
    for (uv_sem_wait(&self->wake); !self->leaving; uv_sem_wait(&self->wake)) {
        self->call.config->enter_call(false);
        perform_call(&self->call);
        if (!self->call.config->leave_call()) {
            write_off(&self->call);
        }
        atomic_store(&self->finished, true);
        uv_async_send(&self->report);
    }
}

static void on_report(uv_async_t *report) {
    worker *self = report->data;
    if (atomic_exchange(&self->finished, false)) {
        uv_unref((uv_handle_t *)report);
        self->done(self);
    }
}

bool worker_start(worker *self, uv_loop_t *loop, void (*done)(worker *self)) {
    self->done = done;
    if (uv_sem_init(&self->wake, 0) != 0) {
        return false;
    }
    if (uv_thread_create(&self->thread, work, self) != 0) {
        uv_sem_destroy(&self->wake);
        return false;
    }
    /* The loop made its wake-up descriptor as it started, so this cannot fail. */
    (void)uv_async_init(loop, &self->report, on_report);
    self->report.data = self;
    uv_unref((uv_handle_t *)&self->report);
    return true;
}

void worker_run(worker *self) {
    uv_ref((uv_handle_t *)&self->report);
    uv_sem_post(&self->wake);
}

void worker_stop(worker *self) {
    self->leaving = true;
    uv_sem_post(&self->wake);
    uv_thread_join(&self->thread);
    uv_sem_destroy(&self->wake);
    uv_close((uv_handle_t *)&self->report, NULL);
}
