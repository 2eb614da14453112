/* This file checks keys, compares, joins and copies operations, and records their failures. */
#include "filters/operation.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/request.h"

/* ---- Keys ---- */

enum {
    MAX_FILE_NAME = 220, /* in bytes, once escaped */
    MAX_REDIS_NAME = 200
};

static bool needs_no_escape(unsigned char byte, bool is_first) {
    return isalnum(byte) || byte == '_' || byte == '-' || byte == ':' || (byte == '.' && !is_first);
}

printable_key key_to_print(seen_item key) {
    printable_key printable = {""};
    const unsigned char *bytes = key.data;
    char *end = printable.text;
    for (size_t i = 0; i < key.size; i++) {
        if (needs_no_escape(bytes[i], i == 0)) {
            *end++ = (char)bytes[i];
        } else {
            end += snprintf(end, sizeof "%00", "%%%02X", bytes[i]);
        }
    }
    return printable;
}

static seen_status check_redis_name(seen_item key, outcome *failure) {
    if (memchr(key.data, '\0', key.size) != NULL) {
        return outcome_fail(failure, SEEN_ERR_ARGUMENT,
                            "ERR the filter's name in the address has a NUL byte");
    }
    if (key.size > MAX_REDIS_NAME) {
        return outcome_fail(failure, SEEN_ERR_ARGUMENT,
                            "ERR the filter's name is longer than %d bytes", MAX_REDIS_NAME);
    }
    return SEEN_OK;
}

/* seen_open_in enforces the same bounds, but clients may match on the text of an error reply, so
 * the server words these errors itself. */
seen_status key_check(const serve_config *config, seen_item key, outcome *failure) {
    if (key.size == 0 || key.size > MAX_KEY) {
        return outcome_fail(failure, SEEN_ERR_ARGUMENT, "ERR a key must have 1 to %d bytes",
                            MAX_KEY);
    }
    if ((config->place_info.flags & SEEN_PLACE_REDIS) != 0) {
        return check_redis_name(key, failure);
    }
    /* Escaping at most triples a key's size, so a short key need not be escaped to be measured. */
    if (3 * key.size > MAX_FILE_NAME && strlen(key_to_print(key).text) > MAX_FILE_NAME) {
        return outcome_fail(failure, SEEN_ERR_ARGUMENT,
                            "ERR the key is too long for a file's name: at most %d bytes, escaped",
                            MAX_FILE_NAME);
    }
    return SEEN_OK;
}

/* ---- Arguments ---- */

static bool terms_are_equal(const seen_terms *a, const seen_terms *b) {
    return a->attempts == b->attempts && a->backoff_ms == b->backoff_ms &&
           a->lease_ms == b->lease_ms && a->max_waiting == b->max_waiting && a->order == b->order &&
           a->flags == b->flags && a->priority == b->priority && a->delay_ms == b->delay_ms &&
           a->worker == b->worker;
}

bool arguments_can_merge(const arguments *a, const arguments *b) {
    return a->action == b->action && a->action->has_items && a->verb == b->verb &&
           word_equals(a->key, b->key) && a->no_create == b->no_create &&
           a->nonscaling == b->nonscaling && a->capacity == b->capacity &&
           a->error_rate == b->error_rate && a->expansion == b->expansion &&
           word_equals(a->owner, b->owner) && a->duration_ms == b->duration_ms &&
           terms_are_equal(&a->terms, &b->terms) && word_equals(a->reason, b->reason);
}

bool verb_has_wins(seen_verb verb) {
    return verb == SEEN_VERB_ADD || verb == SEEN_VERB_CLAIM || verb == SEEN_VERB_OFFER ||
           verb == SEEN_VERB_DONE;
}

/* ---- Batches ---- */

bool item_batch_has_answer(const item_batch *self, seen_answer answer) {
    return self->answers.size > 0 && memchr(self->answers.data, answer, self->answers.size) != NULL;
}

static void append_array(buffer *to, const buffer *from) {
    if (from->size > 0) {
        buffer_append(to, from->data, from->size);
    }
}

void item_batch_append(item_batch *self, const item_batch *more) {
    append_array(&self->items, &more->items);
    append_array(&self->payloads, &more->payloads);
    append_array(&self->tokens, &more->tokens);
    append_array(&self->answers, &more->answers);
}

bool item_batch_is_out_of_memory(const item_batch *self) {
    return self->items.failed || self->payloads.failed || self->tokens.failed ||
           self->answers.failed;
}

void item_batch_clear(item_batch *self) {
    self->items.size = self->payloads.size = self->tokens.size = self->answers.size = 0;
}

void item_batch_free(item_batch *self) {
    buffer_free(&self->items);
    buffer_free(&self->payloads);
    buffer_free(&self->tokens);
    buffer_free(&self->answers);
}

/* ---- Outcomes ---- */

seen_status outcome_fail(outcome *self, seen_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    (void)vsnprintf(self->error, sizeof self->error, format, values);
    va_end(values);
    self->status = status;
    self->is_nonscaling_full = false;
    return status;
}

seen_status outcome_out_of_memory(outcome *self) {
    return outcome_fail(self, SEEN_ERR_MEMORY, "ERR out of memory");
}

bool outcome_is_store_failure(const outcome *self) {
    seen_status status = self->status;
    return status == SEEN_ERR_UNAVAILABLE || status == SEEN_ERR_LOST || status == SEEN_ERR_IO ||
           status == SEEN_ERR_DENIED || status == SEEN_ERR_MEMORY;
}

/* ---- Tasks and entries ---- */

bool taken_tasks_add(taken_tasks *self, seen_task *block, size_t count) {
    void *owned = block;
    if (buffer_reserve(&self->tasks, count * sizeof *block) == NULL ||
        buffer_reserve(&self->blocks, sizeof owned) == NULL) {
        return false;
    }
    buffer_append(&self->tasks, block, count * sizeof *block);
    buffer_append(&self->blocks, &owned, sizeof owned);
    return true;
}

void taken_tasks_free(taken_tasks *self) {
    void **blocks = self->blocks.data;
    for (size_t i = 0; i < self->blocks.size / sizeof *blocks; i++) {
        free(blocks[i]);
    }
    buffer_free(&self->blocks);
    buffer_free(&self->tasks);
}

void entry_page_free(entry_page *self) {
    buffer_free(&self->entries.bytes);
    *self = (entry_page){0};
}

/* ---- Submissions ---- */

void item_move_to(seen_item *item, char **room) {
    if (item->size > 0) {
        item->data = memcpy(*room, item->data, item->size);
        *room += item->size;
    } else {
        item->data = "";
    }
}

/* Copies an array to `*room`, and moves `*room` past the copy. */
static buffer copy_array(const buffer *from, char **room) {
    buffer copy = {.data = *room, .size = from->size};
    if (from->size > 0) {
        *room = mempcpy(*room, from->data, from->size);
    }
    return copy;
}

/* Returns the size of the bytes that an array of seen_item points to. */
static size_t size_of_bytes(const buffer *array) {
    const seen_item *items = array->data;
    size_t size = 0;
    for (size_t i = 0; i < array->size / sizeof *items; i++) {
        size += items[i].size;
    }
    return size;
}

/* Runs item_move_to on each element of an array of seen_item. */
static void move_bytes(const buffer *array, char **room) {
    seen_item *items = array->data;
    size_t count = array->size / sizeof *items;
    for (size_t i = 0; i < count; i++) {
        item_move_to(&items[i], room);
    }
}

/* One allocation holds the submission, then its arrays, and then the bytes that those point to. The
 * answers come last among the arrays, because they need no alignment. */
submission *submission_make(operation *original, const waiter *client) {
    const item_batch *from = &original->batch;
    size_t arrays = from->items.size + from->payloads.size + from->tokens.size + from->answers.size;
    size_t bytes = original->arguments.key.size + original->arguments.owner.size +
                   original->arguments.reason.size + size_of_bytes(&from->items) +
                   size_of_bytes(&from->payloads);
    submission *self = malloc(sizeof *self + arrays + bytes);
    if (self == NULL) {
        return NULL;
    }
    *self = (submission){.operation = {.arguments = original->arguments, .taken = original->taken},
                         .waiter = client};
    original->taken = (taken_tasks){0};

    operation *copy = &self->operation;
    char *room = (char *)(self + 1);
    copy->batch.items = copy_array(&from->items, &room);
    copy->batch.payloads = copy_array(&from->payloads, &room);
    copy->batch.tokens = copy_array(&from->tokens, &room);
    copy->batch.answers = copy_array(&from->answers, &room);
    item_move_to(&copy->arguments.key, &room);
    item_move_to(&copy->arguments.owner, &room);
    item_move_to(&copy->arguments.reason, &room);
    move_bytes(&copy->batch.items, &room);
    move_bytes(&copy->batch.payloads, &room);
    return self;
}

void submission_end(submission *self) {
    operation *copy = &self->operation;
    if (self->waiter != NULL) {
        operation *original = self->waiter->operation;
        const buffer *answers = &copy->batch.answers;
        if (answers->size > 0) {
            memcpy(original->batch.answers.data, answers->data, answers->size);
        }
        original->outcome = copy->outcome;
        original->taken = copy->taken;
        original->page = copy->page;
        buffer_swap(&original->names, &copy->names);
    } else {
        taken_tasks_free(&copy->taken);
        entry_page_free(&copy->page);
    }
    buffer_free(&copy->names);
    free(self);
}
