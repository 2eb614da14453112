/* Copies Python's items into one buffer. The library reads them while the GIL is released, when
 * another thread could change or free the Python objects. */
#ifndef SEEN_PYTHON_PACKED_H
#define SEEN_PYTHON_PACKED_H

#include <Python.h>

#include <stdbool.h>
#include <stdint.h>

typedef struct packed {
    char *bytes;
    uint64_t *offsets; /* item i runs from offsets[i] to offsets[i + 1] */
    size_t room;       /* the allocated size of `bytes` */
} packed;

/* Packs `items`, which is a tuple of str, bytes, bytearray or memoryview. On failure it sets an
 * exception and returns false. The caller must call packed_free in both cases. */
bool pack(PyObject *items, packed *into);
void packed_free(packed *self);

#endif
