#include "pipeline/idle.h"

#include <pthread.h>
#include <stdbool.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/signals.h"

enum {
    LONGEST_PAUSE_MS = 50 /* the main thread may bring the time forward during a pause */
};

/* Static, since the thread lasts as long as the process. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    idle_fn work; /* NULL while the main thread is busy */
    void *context;
    uint64_t due_ms;
    bool is_started;
} idle = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL, NULL, 0, false};

static void *work_when_idle(void *unused) {
    pthread_mutex_lock(&idle.lock);
    for (;;) {
        while (idle.work == NULL || idle.due_ms == UINT64_MAX) {
            pthread_cond_wait(&idle.has_work, &idle.lock);
        }
        uint64_t pause_ms = (uint64_t)clock_wait_until(idle.due_ms);
        pthread_mutex_unlock(&idle.lock);
        clock_pause(MIN(pause_ms, LONGEST_PAUSE_MS));
        pthread_mutex_lock(&idle.lock);
        if (idle.work != NULL) {
            idle.due_ms = idle.work(idle.context);
        }
    }
    return unused;
}

void idle_begin(idle_fn work, void *context) {
    pthread_mutex_lock(&idle.lock);
    idle.due_ms = work(context);
    idle.work = work;
    idle.context = context;
    bool is_needed = idle.due_ms != UINT64_MAX;
    pthread_mutex_unlock(&idle.lock);
    pthread_t thread;
    if (is_needed && idle.is_started) {
        pthread_cond_signal(&idle.has_work);
    } else if (is_needed && signals_start_thread(&thread, work_when_idle, NULL)) {
        pthread_detach(thread);
        idle.is_started = true;
    }
}

void idle_end(void) {
    pthread_mutex_lock(&idle.lock);
    idle.work = NULL;
    pthread_mutex_unlock(&idle.lock);
}
