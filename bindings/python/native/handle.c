#include "handle.h"

#include <pthread.h>

#include "library.h"

/* A child would inherit half-made state from a call under way, and locks of SQLite, OpenSSL or the
 * resolver that no thread of its own will open. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static unsigned forks;

static void before_fork(void) {
    pthread_rwlock_wrlock(&gate);
}

static void in_parent(void) {
    pthread_rwlock_unlock(&gate);
}

static void in_child(void) {
    gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    forks++;
}

bool watch_forks(void) {
    static bool watching;
    watching = watching || pthread_atfork(before_fork, in_parent, in_child) == 0;
    return watching;
}

PyThreadState *leave_python(void) {
    PyThreadState *thread = PyEval_SaveThread();
    pthread_rwlock_rdlock(&gate);
    return thread;
}

void enter_python(PyThreadState *thread) {
    pthread_rwlock_unlock(&gate);
    PyEval_RestoreThread(thread);
}

PyThreadState *begin_call(handle *self) {
    if (self->closed) {
        PyErr_SetString(PyExc_ValueError, "the filter is closed");
        return NULL;
    }
    self->calls++;
    self->forks = forks;
    return leave_python();
}

void end_call(handle *self, PyThreadState *thread) {
    enter_python(thread);
    self->calls--;
    if (self->closed) {
        handle_close(self);
    }
}

void handle_close(handle *self) {
    self->closed = true;
    /* The threads that were making calls in the parent are not in the child. */
    if (self->filter != NULL && (self->calls == 0 || self->forks != forks)) {
        seen_filter *filter = self->filter;
        self->filter = NULL;
        PyThreadState *thread = leave_python();
        library_close(filter);
        enter_python(thread);
    }
}
