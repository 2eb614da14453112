/* Makes each library call on the caller's thread if enough of its stack is left, and otherwise on a
 * new thread with a large stack, for which the caller waits. */
#include "library.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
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

/* Returns `status`. After a failure it keeps the message, which only this thread can read. */
static seen_status keep_error(const call *self, seen_status status) {
    if (status != SEEN_OK) {
        (void)snprintf(self->error->message, sizeof self->error->message, "%s", seen_last_error());
    }
    return status;
}

static seen_status out_of_memory(const call *self) {
    (void)snprintf(self->error->message, sizeof self->error->message, "out of memory");
    return SEEN_ERR_MEMORY;
}

/* ---- The filter ---- */

static seen_status make_open(const call *self) {
    seen_place *place = NULL;
    seen_status status = seen_connect(self->input, self->options, &place);
    if (status == SEEN_OK) {
        status = seen_open_in(place, NULL, 0, self->options, self->output);
    }
    seen_place_info info = {.size = sizeof info};
    if (keep_error(self, status) == SEEN_OK &&
        seen_describe(place, SEEN_DETAIL_COUNTS, &info) == SEEN_OK) {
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

static seen_status make_close(const call *self) {
    seen_close(self->filter);
    return SEEN_OK;
}

void library_close(seen_filter *filter) {
    seen_error ignored;
    (void)make_call(&(call){make_close, .error = &ignored, .filter = filter});
}

/* ---- The queue ---- */

static uint64_t stored_lease_ms(seen_filter *filter) {
    seen_terms policy = {.size = sizeof policy};
    (void)seen_get_queue_policy(filter, &policy); /* it fails only where a take fails too */
    return policy.lease_ms;
}

static seen_status make_take(const call *self) {
    const seen_terms *terms = self->options;
    taken_tasks *taken = self->output;
    /* Another thread's call may find a new policy just after this take has used the old one. So the
     * shorter of the two leases counts. */
    uint64_t before = stored_lease_ms(self->filter);
    seen_status status =
        seen_take_r(self->filter, self->number, terms, &taken->tasks, &taken->count, self->error);
    uint64_t after = stored_lease_ms(self->filter);
    uint64_t shorter = before < after ? before : after;
    taken->lease_ms = terms->lease_ms != 0 ? terms->lease_ms : shorter;
    return taken->count > 0 ? SEEN_OK : status;
}

seen_status library_take(seen_filter *filter, size_t most, const seen_terms *terms,
                         taken_tasks *taken, seen_error *error) {
    *taken = (taken_tasks){0};
    return make_call(&(call){make_take, .error = error, .filter = filter, .options = terms,
                             .number = most, .output = taken});
}

static seen_status make_inspect_queue(const call *self) {
    return seen_inspect_queue_r(self->filter, self->output, self->error);
}

seen_status library_inspect_queue(seen_filter *filter, seen_queue_info *info, seen_error *error) {
    return make_call(&(call){make_inspect_queue, .error = error, .filter = filter, .output = info});
}

static seen_status make_set_queue_policy(const call *self) {
    return keep_error(self, seen_set_queue_policy(self->filter, self->input));
}

seen_status library_set_queue_policy(seen_filter *filter, const seen_terms *policy,
                                     seen_error *error) {
    return make_call(
        &(call){make_set_queue_policy, .error = error, .filter = filter, .input = policy});
}

static seen_status make_get_queue_policy(const call *self) {
    return keep_error(self, seen_get_queue_policy(self->filter, self->output));
}

seen_status library_get_queue_policy(seen_filter *filter, seen_terms *policy, seen_error *error) {
    return make_call(
        &(call){make_get_queue_policy, .error = error, .filter = filter, .output = policy});
}

static seen_status make_check_offers(const call *self) {
    seen_status status = keep_error(self, seen_offer(self->filter, NULL, NULL, 0, NULL, NULL));
    (void)seen_get_counters(self->filter, self->output);
    return status;
}

seen_status library_check_offers(seen_filter *filter, seen_counters *counters, seen_error *error) {
    return make_call(
        &(call){make_check_offers, .error = error, .filter = filter, .output = counters});
}

/* ---- The queue's entries ---- */

/* Sets `*items` to the selection's items, to be freed, or to NULL if it does not go by items. An
 * empty list of items must not become NULL, which would choose every entry. */
static bool unpack_items(const selection *chosen, seen_item **items) {
    *items = NULL;
    if (chosen->offsets == NULL) {
        return true;
    }
    *items = calloc(chosen->count + 1, sizeof **items);
    for (size_t i = 0; *items != NULL && i < chosen->count; i++) {
        (*items)[i] = (seen_item){(const char *)chosen->items + chosen->offsets[i],
                                  chosen->offsets[i + 1] - chosen->offsets[i]};
    }
    return *items != NULL;
}

/* Copies the bytes of `text` to `*room`, and moves that past them. */
static seen_item copy_text(seen_item text, char **room) {
    seen_item copy = {*room, text.size};
    if (text.size > 0) {
        memcpy(*room, text.data, text.size);
    }
    *room += text.size;
    return copy;
}

/* Returns one block with the entry and all that it points to, or NULL if memory is short. */
static seen_entry *copy_entry(const seen_entry *entry) {
    seen_item reason = {entry->reason, strlen(entry->reason) + 1};
    size_t size = sizeof *entry + entry->item.size + reason.size;
    for (size_t i = 0; i < entry->payload_count; i++) {
        size += sizeof(seen_item) + entry->payloads[i].size;
    }
    seen_entry *copy = malloc(size);
    if (copy == NULL) {
        return NULL;
    }
    seen_item *payloads = (seen_item *)(copy + 1);
    char *room = (char *)(payloads + entry->payload_count);
    *copy = *entry;
    copy->item = copy_text(entry->item, &room);
    copy->reason = copy_text(reason, &room).data;
    copy->payloads = payloads;
    for (size_t i = 0; i < entry->payload_count; i++) {
        payloads[i] = copy_text(entry->payloads[i], &room);
    }
    return copy;
}

typedef struct listing {
    entry_list *list;
    size_t capacity;
    size_t limit;
} listing;

/* A seen_entry_fn. It cancels at the limit, or before that if memory is short. */
static int append_entry(void *context, const seen_entry *entry) {
    listing *self = context;
    entry_list *list = self->list;
    if (list->count == self->capacity) {
        self->capacity = 2 * self->capacity + 1;
        seen_entry **larger = reallocarray(list->entries, self->capacity, sizeof(seen_entry *));
        if (larger == NULL) {
            return 1;
        }
        list->entries = larger;
    }
    list->entries[list->count] = copy_entry(entry);
    return list->entries[list->count] == NULL || ++list->count == self->limit;
}

static seen_status make_list_entries(const call *self) {
    const selection *chosen = self->input;
    listing progress = {.list = self->output, .limit = self->number};
    seen_item *items;
    if (!unpack_items(chosen, &items)) {
        return out_of_memory(self);
    }
    seen_status status = seen_list_entries(self->filter, chosen->states, items, chosen->count,
                                           append_entry, &progress);
    free(items);
    if (status == SEEN_ERR_CANCELLED) {
        return progress.list->count == progress.limit ? SEEN_OK : out_of_memory(self);
    }
    return keep_error(self, status);
}

seen_status library_list_entries(seen_filter *filter, const selection *chosen, size_t limit,
                                 entry_list *list, seen_error *error) {
    *list = (entry_list){0};
    return make_call(&(call){make_list_entries, .error = error, .filter = filter, .input = chosen,
                             .number = limit, .output = list});
}

void entry_list_free(entry_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        free(list->entries[i]);
    }
    free(list->entries);
}

static seen_status make_change_entries(const call *self) {
    const selection *chosen = self->input;
    seen_item *items;
    if (!unpack_items(chosen, &items)) {
        return out_of_memory(self);
    }
    seen_status status = (self->number != 0 ? seen_remove_entries : seen_retry_entries)(
        self->filter, chosen->states, items, chosen->count, self->output);
    free(items);
    return keep_error(self, status);
}

seen_status library_change_entries(seen_filter *filter, const selection *chosen, bool remove,
                                   uint64_t *changed, seen_error *error) {
    *changed = 0;
    return make_call(&(call){make_change_entries, .error = error, .filter = filter, .input = chosen,
                             .number = remove, .output = changed});
}
