#include "filters/task.h"

#include <stdarg.h>
#include <stdio.h>

#include "protocol/request.h"

static bool takes_items(verb action) {
    return action < VERB_TAKE;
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

bool task_turn_back(task *self) {
    if (self->order.verb != VERB_TAKE || self->taken.count == 0) {
        return false;
    }
    self->order.verb = VERB_PUT_BACK;
    return true;
}

seen_status outcome_fail(outcome *self, seen_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(self->error, sizeof self->error, format, arguments);
    va_end(arguments);
    self->status = status;
    return status;
}
