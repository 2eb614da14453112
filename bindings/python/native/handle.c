/* Keeps library calls safe from a fork, and from another thread that closes the filter. */
#include "handle.h"

#include <pthread.h>

#include "library.h"

/* Every library call holds this lock for reading, and a fork takes it for writing. A child that was
 * forked in the middle of a call would inherit half-updated state, and locks of SQLite, OpenSSL or
 * the resolver that none of its threads would ever release. */
static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static unsigned forks; /* how many forks lie between the first process and this one */

static void before_fork(void) {
    pthread_rwlock_wrlock(&fork_lock);
}

static void after_fork_in_parent(void) {
    pthread_rwlock_unlock(&fork_lock);
}

static void after_fork_in_child(void) {
    fork_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    forks++;
}

bool watch_forks(void) {
    static bool watching;
    watching =
        watching || pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0;
    return watching;
}

PyThreadState *leave_python(void) {
    PyThreadState *thread = PyEval_SaveThread();
    pthread_rwlock_rdlock(&fork_lock);
    return thread;
}

void enter_python(PyThreadState *thread) {
    pthread_rwlock_unlock(&fork_lock);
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
    /* After a fork, `calls` may count the parent's threads, which do not exist in the child. */
    if (self->filter != NULL && (self->calls == 0 || self->forks != forks)) {
        seen_filter *filter = self->filter;
        self->filter = NULL;
        PyThreadState *thread = leave_python();
        library_close(filter);
        enter_python(thread);
    }
}
