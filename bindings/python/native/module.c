/* The extension module seen._native, which offers the library's calls with Python's types.
 * _native.pyi has their signatures.
 *
 * A wheel built on any Python must run on 3.10, and newer headers break two things there even
 * under the limited API. Since 3.12, Py_RETURN_NONE and similar macros take no reference, so this
 * file uses Py_NewRef. Since 3.13, a format with '#' reaches a function that refuses it
 * before 3.13, so this file passes bytes objects instead. */
#include "handle.h"
#include "library.h"
#include "packed.h"

static PyObject *new_bytes(const void *data, size_t size) {
    return PyBytes_FromStringAndSize(data, (Py_ssize_t)size);
}

/* Raises the exception for a failed call, and returns NULL. */
static PyObject *raise_error(seen_status status, const seen_error *error) {
    PyObject *errors = PyImport_ImportModule("seen._errors");
    PyObject *exception =
        errors != NULL ? PyObject_CallMethod(errors, "from_status", "iy", status, error->message)
                       : NULL;
    if (exception != NULL) {
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    }
    Py_XDECREF(exception);
    Py_XDECREF(errors);
    return NULL;
}

/* Returns the exception that ends a call, without raising it, or NULL if there is none. It runs
 * Python's signal handlers first. If the interpreter ran them, it would raise a KeyboardInterrupt
 * just as the call returns, and the call's results would be lost. */
static PyObject *exception_of(seen_status status, const seen_error *error) {
    if (PyErr_CheckSignals() == 0) {
        if (status == SEEN_OK) {
            return NULL;
        }
        raise_error(status, error);
    }
    PyObject *type;
    PyObject *exception;
    PyObject *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback != NULL) {
        PyException_SetTraceback(exception, traceback);
    }
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return exception;
}

/* Returns (exception or None, `result`), for a call whose result counts even if it has failed. It
 * takes over the reference to `result`, and returns NULL if that is NULL. */
static PyObject *with_exception(PyObject *result, seen_status status, const seen_error *error) {
    if (result == NULL) {
        return NULL;
    }
    PyObject *exception = exception_of(status, error);
    return Py_BuildValue("NN", exception != NULL ? exception : Py_NewRef(Py_None), result);
}

/* Reads a seen_terms from a Terms tuple. It is a converter for the format "O&". */
static int read_terms(PyObject *tuple, void *into) {
    seen_terms *terms = into;
    int parsed =
        PyArg_ParseTuple(tuple, "IKKKIIiKy", &terms->attempts, &terms->backoff_ms, &terms->lease_ms,
                         &terms->max_waiting, &terms->order, &terms->flags, &terms->priority,
                         &terms->delay_ms, &terms->reason);
    terms->reason = parsed && terms->reason[0] != '\0' ? terms->reason : NULL;
    return parsed;
}

/* ---- Items ---- */

/* Returns True, False or None for an answer, as a borrowed reference. For a check or a forget, True
 * means that the item was seen. For any other verb it means that the item is new, or is the
 * caller's. An item that cannot be forgotten has no answer. */
static PyObject *answer_as_bool(uint32_t verb, seen_answer answer) {
    if (answer == SEEN_SKIPPED || answer == SEEN_UNKNOWN || answer == SEEN_INVALID ||
        (verb == SEEN_VERB_FORGET && answer == SEEN_BUSY)) {
        return Py_None;
    }
    bool yes = verb == SEEN_VERB_CHECK || verb == SEEN_VERB_FORGET
                   ? answer == SEEN_OLD
                   : answer == SEEN_NEW || answer == SEEN_YOURS;
    return yes ? Py_True : Py_False;
}

/* Makes the call, and returns the list of results. If the call failed or was interrupted, it
 * returns (exception, results, raw answers) instead, so that the Python side keeps the answers that
 * it did get. */
static PyObject *run_batch(handle *self, const seen_batch *batch, seen_answer *answers) {
    Py_ssize_t count = (Py_ssize_t)batch->count;
    /* The list is allocated first. If that failed after the call, items would be recorded as new
     * and nobody would be told. */
    PyObject *results = PyList_New(count);
    PyThreadState *thread = results != NULL ? begin_call(self) : NULL;
    if (thread == NULL) {
        Py_XDECREF(results);
        return NULL;
    }
    seen_error error;
    seen_status status = library_ask(self->filter, batch, answers, &error);
    end_call(self, thread);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyList_SetItem(results, i, Py_NewRef(answer_as_bool(batch->verb, answers[i])));
    }
    PyObject *exception = exception_of(status, &error);
    return exception == NULL
               ? results
               : Py_BuildValue("NNN", exception, results, new_bytes(answers, batch->count));
}

static bool check_one_each(Py_ssize_t size, Py_ssize_t wanted) {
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
    PyObject *given_tokens = Py_None;
    if (!PyArg_ParseTuple(arguments, "IO!|OOO&zK", &batch.verb, &PyTuple_Type, &given_items,
                          &given_payloads, &given_tokens, read_terms, &terms, &batch.owner,
                          &batch.duration_ms)) {
        return NULL;
    }
    char *tokens = NULL;
    Py_ssize_t tokens_size = 0;
    if (given_tokens != Py_None &&
        PyBytes_AsStringAndSize(given_tokens, &tokens, &tokens_size) != 0) {
        return NULL;
    }
    Py_ssize_t count = PyTuple_Size(given_items);
    packed items = {0};
    packed payloads = {0};
    PyObject *results = NULL;
    if (pack(given_items, &items) &&
        (given_payloads == Py_None || (pack(given_payloads, &payloads) &&
                                       check_one_each(PyTuple_Size(given_payloads), count))) &&
        (tokens == NULL || check_one_each(tokens_size / (Py_ssize_t)sizeof(uint64_t), count))) {
        batch.count = (size_t)count;
        batch.items = items.bytes;
        batch.offsets = items.offsets;
        batch.payloads = payloads.bytes;
        batch.payload_offsets = payloads.offsets;
        batch.tokens = (const uint64_t *)(const void *)tokens;
        seen_answer *answers = PyMem_Malloc(batch.count);
        results = answers != NULL ? run_batch((handle *)self, &batch, answers) : PyErr_NoMemory();
        PyMem_Free(answers);
    }
    packed_free(&items);
    packed_free(&payloads);
    return results;
}

/* ---- The queue ---- */

static PyObject *list_tasks(const seen_task *tasks, size_t count) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; i < count && list != NULL; i++) {
        const seen_task *task = &tasks[i];
        PyObject *row = Py_BuildValue("NNNII", new_bytes(task->item.data, task->item.size),
                                      new_bytes(task->payload.data, task->payload.size),
                                      new_bytes(&task->token, sizeof task->token), task->attempt,
                                      task->sightings);
        if (row == NULL || PyList_SetItem(list, (Py_ssize_t)i, row) != 0) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static PyObject *take(PyObject *object, PyObject *arguments) {
    handle *self = (handle *)object;
    seen_terms terms = {.size = sizeof terms};
    Py_ssize_t most;
    PyThreadState *thread =
        PyArg_ParseTuple(arguments, "nO&", &most, read_terms, &terms) ? begin_call(self) : NULL;
    if (thread == NULL) {
        return NULL;
    }
    taken_tasks taken;
    seen_error error;
    seen_status status = library_take(self->filter, (size_t)most, &terms, &taken, &error);
    end_call(self, thread);
    PyObject *result = Py_BuildValue("NK", list_tasks(taken.tasks, taken.count), taken.lease_ms);
    free(taken.tasks);
    return with_exception(result, status, &error);
}

static PyObject *set_queue_policy(PyObject *object, PyObject *terms) {
    handle *self = (handle *)object;
    seen_terms policy = {.size = sizeof policy};
    PyThreadState *thread = read_terms(terms, &policy) ? begin_call(self) : NULL;
    if (thread == NULL) {
        return NULL;
    }
    seen_error error;
    seen_status status = library_set_queue_policy(self->filter, &policy, &error);
    end_call(self, thread);
    return status != SEEN_OK ? raise_error(status, &error) : Py_NewRef(Py_None);
}

static PyObject *get_queue_policy(PyObject *object, PyObject *unused) {
    (void)unused;
    handle *self = (handle *)object;
    PyThreadState *thread = begin_call(self);
    if (thread == NULL) {
        return NULL;
    }
    seen_terms policy = {.size = sizeof policy};
    seen_error error;
    seen_status status = library_get_queue_policy(self->filter, &policy, &error);
    end_call(self, thread);
    return status != SEEN_OK ? raise_error(status, &error)
                             : Py_BuildValue("IKKKI", policy.attempts, policy.backoff_ms,
                                             policy.lease_ms, policy.max_waiting, policy.order);
}

static PyObject *check_offers(PyObject *object, PyObject *unused) {
    (void)unused;
    handle *self = (handle *)object;
    PyThreadState *thread = begin_call(self);
    if (thread == NULL) {
        return NULL;
    }
    seen_counters counters = {.size = sizeof counters};
    seen_error error;
    seen_status status = library_check_offers(self->filter, &counters, &error);
    end_call(self, thread);
    return with_exception(Py_BuildValue("KKKK", counters.queue_rollbacks, counters.offers_repeated,
                                        counters.offers_lost, counters.given_up_for_deaths),
                          status, &error);
}

/* ---- The queue's entries ---- */

/* Adds `given`, a tuple of items or None, to the selection. The caller must free `items`. */
static bool select_items(PyObject *given, packed *items, selection *chosen) {
    if (given == Py_None) {
        return true;
    }
    if (!pack(given, items)) {
        return false;
    }
    chosen->count = (size_t)PyTuple_Size(given);
    chosen->items = items->bytes;
    chosen->offsets = items->offsets;
    return true;
}

static PyObject *new_entry(const seen_entry *entry) {
    PyObject *payloads = PyTuple_New((Py_ssize_t)entry->payload_count);
    for (size_t i = 0; i < entry->payload_count && payloads != NULL; i++) {
        PyObject *payload = new_bytes(entry->payloads[i].data, entry->payloads[i].size);
        if (payload == NULL || PyTuple_SetItem(payloads, (Py_ssize_t)i, payload) != 0) {
            Py_CLEAR(payloads);
        }
    }
    return Py_BuildValue("NNyKIIIi", new_bytes(entry->item.data, entry->item.size), payloads,
                         entry->reason, entry->time_ms, entry->state, entry->attempts,
                         entry->sightings, entry->priority);
}

static PyObject *list_entries(PyObject *object, PyObject *arguments) {
    handle *self = (handle *)object;
    selection chosen = {0};
    packed items = {0};
    PyObject *given;
    Py_ssize_t limit;
    bool ready = PyArg_ParseTuple(arguments, "IOn", &chosen.states, &given, &limit) &&
                 select_items(given, &items, &chosen);
    PyThreadState *thread = ready ? begin_call(self) : NULL;
    PyObject *rows = NULL;
    if (thread != NULL) {
        entry_list list;
        seen_error error;
        seen_status status =
            library_list_entries(self->filter, &chosen, (size_t)limit, &list, &error);
        end_call(self, thread);
        rows = status == SEEN_OK ? PyList_New((Py_ssize_t)list.count) : raise_error(status, &error);
        for (size_t i = 0; i < list.count && rows != NULL; i++) {
            PyObject *row = new_entry(list.entries[i]);
            if (row == NULL || PyList_SetItem(rows, (Py_ssize_t)i, row) != 0) {
                Py_CLEAR(rows);
            }
        }
        entry_list_free(&list);
    }
    packed_free(&items);
    return rows;
}

static PyObject *change_entries(PyObject *object, PyObject *arguments) {
    handle *self = (handle *)object;
    selection chosen = {0};
    packed items = {0};
    PyObject *given;
    int remove;
    bool ready = PyArg_ParseTuple(arguments, "IOp", &chosen.states, &given, &remove) &&
                 select_items(given, &items, &chosen);
    PyThreadState *thread = ready ? begin_call(self) : NULL;
    PyObject *result = NULL;
    if (thread != NULL) {
        uint64_t changed;
        seen_error error;
        seen_status status =
            library_change_entries(self->filter, &chosen, remove, &changed, &error);
        end_call(self, thread);
        result = with_exception(PyLong_FromUnsignedLongLong(changed), status, &error);
    }
    packed_free(&items);
    return result;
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
    uint64_t repeats;
    seen_status status =
        library_inspect(self->filter, (seen_detail)detail, &info, &repeats, &error);
    end_call(self, thread);
    if (status != SEEN_OK) {
        return raise_error(status, &error);
    }
    return Py_BuildValue("{sIsKsdsKsKsIsIsKsKsssKsKsKsKsIsKsK}", "flags", info.flags, "capacity",
                         info.capacity, "error_rate", info.error_rate, "window_ms", info.window_ms,
                         "max_size", info.max_size, "type", info.type, "layers", info.layers,
                         "bytes", info.bytes, "items", info.items, "path", info.path, "id", info.id,
                         "rollbacks", info.rollbacks, "repeats", repeats, "fallback_repeats",
                         info.promoted, "masters", self->masters, "log_bytes", info.log_bytes,
                         "worker_bytes", info.worker_bytes);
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
    seen_status status = library_inspect_queue(self->filter, &info, &error);
    end_call(self, thread);
    return status != SEEN_OK
               ? raise_error(status, &error)
               : Py_BuildValue("KKKKKdKKKKKdK", info.waiting, info.delayed, info.running,
                               info.given_up, info.unrecorded, (double)info.oldest_ms / 1000,
                               info.offered, info.refused, info.dropped, info.done, info.failed,
                               (double)info.idle_ms / 1000, info.bytes);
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
    seen_status status = library_open(address, &options, &self->filter, &self->masters, &error);
    enter_python(thread);
    if (status != SEEN_OK) {
        Py_DECREF(self);
        return raise_error(status, &error);
    }
    return &self->base;
}

static PyObject *close_handle(PyObject *self, PyObject *unused) {
    (void)unused;
    handle_close((handle *)self);
    return Py_NewRef(Py_None);
}

static void free_handle(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    handle_close((handle *)self);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {{"ask", ask, METH_VARARGS, NULL},
                                {"take", take, METH_VARARGS, NULL},
                                {"set_queue_policy", set_queue_policy, METH_O, NULL},
                                {"get_queue_policy", get_queue_policy, METH_NOARGS, NULL},
                                {"check_offers", check_offers, METH_NOARGS, NULL},
                                {"list_entries", list_entries, METH_VARARGS, NULL},
                                {"change_entries", change_entries, METH_VARARGS, NULL},
                                {"inspect", inspect, METH_VARARGS, NULL},
                                {"inspect_queue", inspect_queue, METH_NOARGS, NULL},
                                {"close", close_handle, METH_NOARGS, NULL},
                                {0}};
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

static PyObject *parse_infohash(PyObject *module, PyObject *item) {
    (void)module;
    char *text;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(item, &text, &size) != 0) {
        return NULL;
    }
    uint8_t infohash[20];
    return seen_parse_infohash(text, (size_t)size, infohash) == SEEN_OK
               ? new_bytes(infohash, sizeof infohash)
               : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {{"show_address", show_address, METH_VARARGS, NULL},
                                  {"parse_infohash", parse_infohash, METH_O, NULL},
                                  {0}};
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
