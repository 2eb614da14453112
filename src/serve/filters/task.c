#include "filters/task.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/request.h"

static bool takes_items(verb action) {
    return action < VERB_TAKE;
}

bool verb_has_wins(verb action) {
    return action == VERB_ADD || action == VERB_CLAIM || action == VERB_OFFER ||
           action == VERB_DONE;
}

static bool terms_equal(const seen_terms *a, const seen_terms *b) {
    return a->attempts == b->attempts && a->backoff_ms == b->backoff_ms &&
           a->lease_ms == b->lease_ms && a->max_waiting == b->max_waiting;
}

bool orders_merge(const order *a, const order *b) {
    return a->verb == b->verb && takes_items(a->verb) && word_equals(a->key, b->key) &&
           a->no_create == b->no_create && a->fixed == b->fixed && a->capacity == b->capacity &&
           a->error_rate == b->error_rate && a->expansion == b->expansion &&
           word_equals(a->owner, b->owner) && a->duration_ms == b->duration_ms &&
           terms_equal(&a->terms, &b->terms);
}

void move_item(seen_item *item, char **room) {
    if (item->size > 0) {
        item->data = memcpy(*room, item->data, item->size);
        *room += item->size;
    } else {
        item->data = "";
    }
}

/* The result lies in `*room`, so it must neither grow nor be freed. */
static buffer copy_buffer(const buffer *from, char **room) {
    buffer copy = {.data = *room, .size = from->size};
    if (from->size > 0) {
        *room = mempcpy(*room, from->data, from->size);
    }
    return copy;
}

static size_t size_of_copy(const task *original) {
    const seen_item *items = original->items.data;
    const seen_task *details = original->details.data;
    size_t size = sizeof(task) + original->items.size + original->details.size +
                  original->answers.size + original->order.key.size + original->order.owner.size;
    for (size_t i = 0; i < original->answers.size; i++) {
        size += items[i].size + (original->details.size > 0 ? details[i].payload.size : 0);
    }
    return size;
}

task *task_copy(task *original) {
    task *copy = malloc(size_of_copy(original));
    if (copy == NULL) {
        return NULL;
    }
    *copy = (task){.order = original->order, .taken = original->taken, .twin = original};
    original->twin = copy;
    original->taken = (taken){0};
    if (original->order.verb == VERB_LIST) {
        buffer_swap(&copy->names, &original->names);
    }
    char *room = (char *)(copy + 1);
    copy->items = copy_buffer(&original->items, &room);
    copy->details = copy_buffer(&original->details, &room);
    copy->answers = copy_buffer(&original->answers, &room);
    move_item(&copy->order.key, &room);
    move_item(&copy->order.owner, &room);
    seen_item *items = copy->items.data;
    seen_task *details = copy->details.data;
    for (size_t i = 0; i < copy->answers.size; i++) {
        move_item(&items[i], &room);
        if (copy->details.size > 0) {
            details[i].item = items[i];
            move_item(&details[i].payload, &room);
        }
    }
    return copy;
}

void task_return(task *copy) {
    task *original = copy->twin;
    if (original != NULL) {
        original->twin = NULL;
        original->outcome = copy->outcome;
        original->taken = copy->taken;
        if (copy->answers.size > 0) {
            memcpy(original->answers.data, copy->answers.data, copy->answers.size);
        }
        if (copy->order.verb == VERB_LIST) {
            buffer_swap(&copy->names, &original->names);
        }
    } else {
        free(copy->taken.attempts);
    }
    buffer_free(&copy->names);
    free(copy);
}

bool task_turn_back(task *self) {
    if (self->order.verb != VERB_TAKE || self->taken.count == 0) {
        return false;
    }
    self->order.verb = VERB_PUT_BACK;
    return true;
}

bool is_store_failure(const outcome *self) {
    seen_status status = self->status;
    return status == SEEN_ERR_UNAVAILABLE || status == SEEN_ERR_LOST || status == SEEN_ERR_IO ||
           status == SEEN_ERR_DENIED || status == SEEN_ERR_MEMORY;
}

seen_status outcome_fail(outcome *self, seen_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(self->error, sizeof self->error, format, arguments);
    va_end(arguments);
    self->status = status;
    return status;
}
