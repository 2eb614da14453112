/* An open filter that threads share, and that one of them may close or fork at any time. */
#ifndef SEEN_PYTHON_HANDLE_H
#define SEEN_PYTHON_HANDLE_H

#include <Python.h>

#include <seen.h>
#include <stdbool.h>

typedef struct handle {
    PyObject base;
    seen_filter *filter;
    uint32_t masters;
    size_t calls;   /* under way, and counted under the GIL */
    unsigned forks; /* that the process had been through when `calls` last rose */
    bool closed;
} handle;

bool watch_forks(void);

/* A fork waits for what runs between these two, which is without the GIL. */
PyThreadState *leave_python(void);
void enter_python(PyThreadState *thread);

/* The same around a call on `self->filter`. NULL, with an exception set, if it is closed. */
PyThreadState *begin_call(handle *self);
void end_call(handle *self, PyThreadState *thread);

/* The last call under way frees the filter. */
void handle_close(handle *self);

#endif
