/* Packs a tuple of Python strings and bytes into the flat form that seen_ask takes. A str becomes
 * UTF-8. */
#include "packed.h"

enum {
    USUAL_SIZE = 48 /* a guess at an item's size, for the first allocation */
};

static bool append(packed *self, Py_ssize_t i, const char *bytes, size_t size) {
    size_t end = self->offsets[i] + size;
    if (end > self->room) {
        char *larger = PyMem_Realloc(self->bytes, 2 * end);
        if (larger == NULL) {
            PyErr_NoMemory();
            return false;
        }
        self->bytes = larger;
        self->room = 2 * end;
    }
    memcpy(self->bytes + self->offsets[i], bytes, size);
    self->offsets[i + 1] = end;
    return true;
}

static bool append_item(packed *self, Py_ssize_t i, PyObject *item) {
    if (PyUnicode_Check(item)) {
        Py_ssize_t size;
        const char *text = PyUnicode_AsUTF8AndSize(item, &size);
        return text != NULL && append(self, i, text, (size_t)size);
    }
    if (!PyBytes_Check(item) && !PyByteArray_Check(item) && !PyMemoryView_Check(item)) {
        PyErr_Format(PyExc_TypeError, "an item or a payload must be str or bytes, not %R",
                     (PyObject *)Py_TYPE(item));
        return false;
    }
    PyObject *bytes = PyBytes_FromObject(item);
    bool done =
        bytes != NULL && append(self, i, PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes));
    Py_XDECREF(bytes);
    return done;
}

bool pack(PyObject *items, packed *into) {
    Py_ssize_t count = PyTuple_Size(items);
    if (count < 0) {
        return false;
    }
    into->room = (size_t)count * USUAL_SIZE;
    into->bytes = PyMem_Malloc(into->room);
    into->offsets = PyMem_Malloc(((size_t)count + 1) * sizeof *into->offsets);
    if (into->bytes == NULL || into->offsets == NULL) {
        PyErr_NoMemory();
        return false;
    }
    into->offsets[0] = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!append_item(into, i, PyTuple_GetItem(items, i))) {
            return false;
        }
    }
    return true;
}

void packed_free(packed *self) {
    PyMem_Free(self->bytes);
    PyMem_Free(self->offsets);
}
