/* Makes each library call on the caller's thread if enough of its stack is left, and otherwise on a
 * new thread with a large stack, for which the caller waits. */
#include "library.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum {
    /* The deepest call, which loads a mirror, takes about 180 KiB, and the JVM keeps the last 16
     * KiB as a guard. This is a little under the 256 KiB that seen.h asks for, to leave the caller
     * some stack. */
    NEEDED_STACK = 224 << 10,
    HELPER_STACK = 1 << 20
};

/* A call with its arguments, packed so that another thread can make it. Each make_ function below
 * reads the fields that its library_ function has set, and the other fields are zero. */
typedef struct call {
    seen_status (*make)(const struct call *);
    seen_status status;
    seen_error *error;
    seen_filter *filter;
    const void *input;
    const void *options;
    uint64_t number;
    void *output;
    void *second_output;
} call;

/* ---- The stack ---- */

static _Thread_local struct {
    bool known;
    uintptr_t lowest;
} stack;

/* Finds the lowest address of this thread's stack. That fails only for the main thread when /proc
 * is missing. `lowest` then stays 0, which is safe because the main thread has a large stack. */
static __attribute__((noinline)) void find_stack(void) {
    pthread_attr_t attributes;
    stack.known = true;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        void *lowest = NULL;
        size_t size;
        pthread_attr_getstack(&attributes, &lowest, &size);
        pthread_attr_destroy(&attributes);
        stack.lowest = (uintptr_t)lowest;
    }
}

static bool has_enough_stack(void) {
    if (!stack.known) {
        find_stack();
    }
    return (uintptr_t)__builtin_frame_address(0) - stack.lowest >= NEEDED_STACK;
}

static void *run_helper(void *argument) {
    call *self = argument;
    self->status = self->make(self);
    return NULL;
}

static seen_status make_in_helper_thread(call *self) {
    pthread_attr_t attributes;
    pthread_t helper;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, HELPER_STACK);
    int failure = pthread_create(&helper, &attributes, run_helper, self);
    pthread_attr_destroy(&attributes);
    if (failure != 0) {
        (void)snprintf(self->error->message, sizeof self->error->message,
                       "this thread has too little stack left, and no other could be started");
        return SEEN_ERR_MEMORY;
    }
    pthread_join(helper, NULL);
    return self->status;
}

static seen_status make_call(call *self) {
    return has_enough_stack() ? self->make(self) : make_in_helper_thread(self);
}

/* ---- The calls ---- */

static seen_status make_open(const call *self) {
    seen_place *place = NULL;
    seen_status status = seen_connect(self->input, self->options, &place);
    if (status == SEEN_OK) {
        status = seen_open_in(place, NULL, 0, self->options, self->output);
    }
    seen_place_info info = {.size = sizeof info};
    if (status != SEEN_OK) {
        (void)snprintf(self->error->message, sizeof self->error->message, "%s", seen_last_error());
    } else if (seen_describe(place, SEEN_DETAIL_COUNTS, &info) == SEEN_OK) {
        *(uint32_t *)self->second_output = info.masters;
    }
    seen_disconnect(place);
    return status;
}

seen_status library_open(const char *address, const seen_options *options, seen_filter **filter,
                         uint32_t *masters, seen_error *error) {
    *filter = NULL;
    *masters = 0;
    return make_call(&(call){make_open, .error = error, .input = address, .options = options,
                             .output = filter, .second_output = masters});
}

static seen_status make_inspect(const call *self) {
    seen_status status =
        seen_inspect_r(self->filter, (seen_detail)self->number, self->output, self->error);
    seen_counters counters = {.size = sizeof counters};
    if (status == SEEN_OK && seen_get_counters(self->filter, &counters) == SEEN_OK) {
        for (size_t verb = 0; verb < sizeof counters.answers / sizeof *counters.answers; verb++) {
            *(uint64_t *)self->second_output +=
                verb != SEEN_VERB_FORGET ? counters.answers[verb][SEEN_OLD] : 0;
        }
    }
    return status;
}

seen_status library_inspect(seen_filter *filter, seen_detail detail, seen_info *info,
                            uint64_t *repeats, seen_error *error) {
    *repeats = 0;
    return make_call(&(call){make_inspect, .error = error, .filter = filter, .number = detail,
                             .output = info, .second_output = repeats});
}

static seen_status make_ask(const call *self) {
    return seen_ask(self->filter, self->input, self->output, self->error);
}

seen_status library_ask(seen_filter *filter, const seen_batch *batch, seen_answer *answers,
                        seen_error *error) {
    if (has_enough_stack()) {
        return seen_ask(filter, batch, answers, error);
    }
    memset(answers, SEEN_SKIPPED, batch->count);
    return make_in_helper_thread(
        &(call){make_ask, .error = error, .filter = filter, .input = batch, .output = answers});
}

static seen_status make_take(const call *self) {
    return seen_take_r(self->filter, self->number, self->options, self->output, self->second_output,
                       self->error);
}

seen_status library_take(seen_filter *filter, size_t most, const seen_terms *terms,
                         seen_task **tasks, size_t *count, seen_error *error) {
    *tasks = NULL;
    *count = 0;
    return make_call(&(call){make_take, .error = error, .filter = filter, .options = terms,
                             .number = most, .output = tasks, .second_output = count});
}

static seen_status make_inspect_queue(const call *self) {
    return seen_inspect_queue_r(self->filter, self->output, self->error);
}

seen_status library_inspect_queue(seen_filter *filter, seen_queue_info *info, seen_error *error) {
    return make_call(&(call){make_inspect_queue, .error = error, .filter = filter, .output = info});
}

static seen_status make_close(const call *self) {
    seen_close(self->filter);
    return SEEN_OK;
}

void library_close(seen_filter *filter) {
    seen_error ignored;
    (void)make_call(&(call){make_close, .error = &ignored, .filter = filter});
}
