/* seen._native: the library's calls, with Python's types. _native.pyi has their signatures. */
#include "handle.h"
#include "packed.h"

static PyObject *fail(seen_status status, const seen_error *error, PyObject *results,
                      const seen_answer *answers, Py_ssize_t count) {
    PyObject *errors = PyImport_ImportModule("seen._errors");
    PyObject *exception =
        errors == NULL
            ? NULL
            : PyObject_CallMethod(errors, "from_status", "iyOy#", status, error->message, results,
                                  answers != NULL ? (const char *)answers : "", count);
    if (exception != NULL) {
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    }
    Py_XDECREF(exception);
    Py_XDECREF(errors);
    return NULL;
}

static PyObject *fail_whole(seen_status status, const seen_error *error) {
    return fail(status, error, Py_None, NULL, 0);
}

static int read_terms(PyObject *tuple, void *into) {
    seen_terms *terms = into;
    return PyArg_ParseTuple(tuple, "IKKK", &terms->attempts, &terms->backoff_ms, &terms->lease_ms,
                            &terms->max_waiting);
}

/* ---- Items ---- */

static PyObject *truth(uint32_t verb, seen_answer answer) {
    if (answer == SEEN_SKIPPED || answer == SEEN_UNKNOWN || answer == SEEN_INVALID) {
        return Py_None;
    }
    bool yes =
        verb == SEEN_VERB_CHECK ? answer == SEEN_OLD : answer == SEEN_NEW || answer == SEEN_YOURS;
    return yes ? Py_True : Py_False;
}

static PyObject *answer(handle *self, const seen_batch *batch, seen_answer *answers) {
    Py_ssize_t count = (Py_ssize_t)batch->count;
    PyObject *results = PyList_New(count); /* first, so that no win is lost for want of memory */
    PyThreadState *thread = results != NULL ? begin_call(self) : NULL;
    if (thread == NULL) {
        Py_XDECREF(results);
        return NULL;
    }
    seen_error error;
    seen_status status = seen_ask(self->filter, batch, answers, &error);
    end_call(self, thread);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyList_SetItem(results, i, Py_NewRef(truth(batch->verb, answers[i])));
    }
    if (status != SEEN_OK) {
        fail(status, &error, results, answers, count);
        Py_CLEAR(results);
    }
    return results;
}

static bool is_one_each(Py_ssize_t size, Py_ssize_t wanted) {
    if (size != wanted) {
        PyErr_SetString(PyExc_ValueError, "each item needs one payload, or one token");
    }
    return size == wanted;
}

static PyObject *ask(PyObject *self, PyObject *arguments) {
    seen_terms terms = {.size = sizeof terms};
    seen_batch batch = {.size = sizeof batch, .terms = &terms};
    PyObject *given_items;
    PyObject *given_payloads = Py_None;
    const char *tokens = NULL;
    Py_ssize_t tokens_size = 0;
    if (!PyArg_ParseTuple(arguments, "IO!|Oz#O&zK", &batch.verb, &PyTuple_Type, &given_items,
                          &given_payloads, &tokens, &tokens_size, read_terms, &terms, &batch.owner,
                          &batch.duration_ms)) {
        return NULL;
    }
    Py_ssize_t count = PyTuple_Size(given_items);
    packed items = {0};
    packed payloads = {0};
    PyObject *results = NULL;
    if (pack(given_items, &items) &&
        (given_payloads == Py_None ||
         (pack(given_payloads, &payloads) && is_one_each(PyTuple_Size(given_payloads), count))) &&
        (tokens == NULL || is_one_each(tokens_size / (Py_ssize_t)sizeof(uint64_t), count))) {
        batch.count = (size_t)count;
        batch.items = items.bytes;
        batch.offsets = items.offsets;
        batch.payloads = payloads.bytes;
        batch.payload_offsets = payloads.offsets;
        batch.tokens = (const uint64_t *)(const void *)tokens;
        seen_answer *answers = PyMem_Malloc(batch.count);
        results = answers != NULL ? answer((handle *)self, &batch, answers) : PyErr_NoMemory();
        PyMem_Free(answers);
    }
    packed_free(&items);
    packed_free(&payloads);
    return results;
}

static PyObject *list_tasks(const seen_task *tasks, size_t count) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; i < count && list != NULL; i++) {
        const seen_task *task = &tasks[i];
        PyObject *row =
            Py_BuildValue("y#y#y#II", task->item.data, (Py_ssize_t)task->item.size,
                          task->payload.data, (Py_ssize_t)task->payload.size, &task->token,
                          (Py_ssize_t)sizeof task->token, task->attempt, task->sightings);
        if (row == NULL || PyList_SetItem(list, (Py_ssize_t)i, row) != 0) {
            Py_CLEAR(list);
        }
    }
    return list;
}

/* Tasks in hand outweigh a failure, which the next take meets again if it lasts. */
static PyObject *take(PyObject *object, PyObject *arguments) {
    handle *self = (handle *)object;
    seen_terms terms = {.size = sizeof terms};
    Py_ssize_t most;
    PyThreadState *thread =
        PyArg_ParseTuple(arguments, "nO&", &most, read_terms, &terms) ? begin_call(self) : NULL;
    if (thread == NULL) {
        return NULL;
    }
    seen_task *tasks;
    size_t count;
    seen_error error;
    seen_status status = seen_take_r(self->filter, (size_t)most, &terms, &tasks, &count, &error);
    end_call(self, thread);
    PyObject *list =
        status == SEEN_OK || count > 0 ? list_tasks(tasks, count) : fail_whole(status, &error);
    free(tasks);
    return list;
}

/* ---- Inspection ---- */

static PyObject *inspect(PyObject *object, PyObject *arguments) {
    handle *self = (handle *)object;
    int detail;
    PyThreadState *thread = PyArg_ParseTuple(arguments, "i", &detail) ? begin_call(self) : NULL;
    if (thread == NULL) {
        return NULL;
    }
    seen_info info = {.size = sizeof info};
    seen_error error;
    seen_status status = seen_inspect_r(self->filter, (seen_detail)detail, &info, &error);
    end_call(self, thread);
    if (status != SEEN_OK) {
        return fail_whole(status, &error);
    }
    return Py_BuildValue("{sIsKsdsKsKsIsIsKsKsssKsK}", "flags", info.flags, "capacity",
                         info.capacity, "error_rate", info.error_rate, "window_ms", info.window_ms,
                         "max_size", info.max_size, "type", info.type, "layers", info.layers,
                         "bytes", info.bytes, "items", info.items, "path", info.path, "id", info.id,
                         "rollbacks", info.rollbacks);
}

static PyObject *inspect_queue(PyObject *object, PyObject *unused) {
    (void)unused;
    handle *self = (handle *)object;
    PyThreadState *thread = begin_call(self);
    if (thread == NULL) {
        return NULL;
    }
    seen_queue_info info = {.size = sizeof info};
    seen_error error;
    seen_status status = seen_inspect_queue_r(self->filter, &info, &error);
    end_call(self, thread);
    return status != SEEN_OK
               ? fail_whole(status, &error)
               : Py_BuildValue("KKKKKd", info.waiting, info.delayed, info.running, info.given_up,
                               info.unrecorded, (double)info.oldest_ms / 1000);
}

/* ---- The type ---- */

static PyObject *open_handle(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    seen_options options = {.size = sizeof options};
    const char *address;
    if (!PyArg_ParseTuple(arguments, "yIKdKKIIKyy", &address, &options.flags, &options.capacity,
                          &options.error_rate, &options.window_ms, &options.max_size, &options.type,
                          &options.timeout_ms, &options.wait_replicas, &options.password,
                          &options.fallback)) {
        return NULL;
    }
    options.password = options.password[0] != '\0' ? options.password : NULL;
    options.fallback = options.fallback[0] != '\0' ? options.fallback : NULL;
    handle *self = (handle *)PyType_GenericAlloc(type, 0);
    if (self == NULL) {
        return NULL;
    }
    seen_error error;
    PyThreadState *thread = leave_python();
    seen_status status = seen_open_r(address, &options, &self->filter, &error);
    enter_python(thread);
    if (status != SEEN_OK) {
        Py_DECREF(self);
        return fail_whole(status, &error);
    }
    return &self->base;
}

static PyObject *close_handle(PyObject *self, PyObject *unused) {
    (void)unused;
    handle_close((handle *)self);
    Py_RETURN_NONE;
}

static void free_handle(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    handle_close((handle *)self);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {
    {"ask", ask, METH_VARARGS, NULL},           {"take", take, METH_VARARGS, NULL},
    {"inspect", inspect, METH_VARARGS, NULL},   {"inspect_queue", inspect_queue, METH_NOARGS, NULL},
    {"close", close_handle, METH_NOARGS, NULL}, {0}};
static PyType_Slot slots[] = {
    {Py_tp_new, open_handle}, {Py_tp_dealloc, free_handle}, {Py_tp_methods, methods}, {0}};
static PyType_Spec handle_type = {.name = "seen._native.Handle",
                                  .basicsize = sizeof(handle),
                                  .flags = Py_TPFLAGS_DEFAULT,
                                  .slots = slots};

/* ---- The module ---- */

static PyObject *show_address(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *address;
    if (!PyArg_ParseTuple(arguments, "y", &address)) {
        return NULL;
    }
    char shown[512];
    seen_show_address(address, shown, sizeof shown);
    return PyUnicode_DecodeFSDefault(shown);
}

static PyMethodDef functions[] = {{"show_address", show_address, METH_VARARGS, NULL}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "seen._native", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = watch_forks() ? PyModule_Create(&definition) : PyErr_NoMemory();
    PyObject *type = module != NULL ? PyType_FromSpec(&handle_type) : NULL;
    if (type == NULL || PyModule_AddObjectRef(module, "Handle", type) != 0 ||
        PyModule_AddStringConstant(module, "version", seen_version()) != 0) {
        Py_CLEAR(module);
    }
    Py_XDECREF(type);
    return module;
}
