#include "filters/job.h"

#include <stdarg.h>
#include <stdio.h>

#include "protocol/request.h"

static bool takes_items(verb action) {
    return action == VERB_ADD || action == VERB_CHECK || action == VERB_CLAIM ||
           action == VERB_RELEASE;
}

bool orders_merge(const order *a, const order *b) {
    return a->verb == b->verb && takes_items(a->verb) && word_equals(a->key, b->key) &&
           a->no_create == b->no_create && a->fixed == b->fixed && a->capacity == b->capacity &&
           a->error_rate == b->error_rate && word_equals(a->owner, b->owner) &&
           a->duration_ms == b->duration_ms;
}

seen_status outcome_fail(outcome *self, seen_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(self->error, sizeof self->error, format, arguments);
    va_end(arguments);
    self->status = status;
    return status;
}
