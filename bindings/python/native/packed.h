/* Python's items, copied into one buffer, so that nothing moves while the GIL is released. */
#ifndef SEEN_PYTHON_PACKED_H
#define SEEN_PYTHON_PACKED_H

#include <Python.h>

#include <stdbool.h>
#include <stdint.h>

typedef struct packed {
    char *bytes;
    uint64_t *offsets;
    size_t room;
} packed;

/* `items` is a tuple of str, bytes, bytearray or memoryview. Returns false with an exception set.
 * Free it either way. */
bool pack(PyObject *items, packed *into);
void packed_free(packed *self);

#endif
