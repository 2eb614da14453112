/* The Python object for an open filter. Threads share it, and any thread may close it or fork the
 * process while other threads are inside the library. */
#ifndef SEEN_PYTHON_HANDLE_H
#define SEEN_PYTHON_HANDLE_H

#include <Python.h>

#include <seen.h>
#include <stdbool.h>

typedef struct handle {
    PyObject base;
    seen_filter *filter;
    uint32_t masters;
    size_t calls;   /* the calls that are running; the GIL guards this count */
    unsigned forks; /* the process's count of forks when the last call began */
    bool closed;
} handle;

/* Installs the fork handlers, once. Returns false if memory is short. */
bool watch_forks(void);

/* These two go around a library call. They release the GIL, and make a fork wait for the call to
 * end. */
PyThreadState *leave_python(void);
void enter_python(PyThreadState *thread);

/* These two do the same for a call on `self->filter`, and keep the filter open meanwhile. If the
 * handle is closed, begin_call sets an exception and returns NULL. */
PyThreadState *begin_call(handle *self);
void end_call(handle *self, PyThreadState *thread);

/* Marks the handle as closed. The filter is freed now, or else when the last running call ends. */
void handle_close(handle *self);

#endif
