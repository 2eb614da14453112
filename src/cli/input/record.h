/* With --field, the input is read as records. A record is a row of a table (table.h) or a line of
 * JSON (json_lines.h), together with the values of the fields that make up its key. */
#ifndef SEEN_CLI_INPUT_RECORD_H
#define SEEN_CLI_INPUT_RECORD_H

#include <stdlib.h>

#include "base/message.h"
#include "base/settings.h"

/* What a parser found at the start of the text that it was given. */
typedef enum record_kind {
    RECORD_DATA,       /* Data, from which the key is to be taken. */
    RECORD_SKIPPED,    /* A blank line, comment, title, header, border or footer. */
    RECORD_BAD,        /* A record to reject. `error` says why. */
    RECORD_INCOMPLETE, /* Only more lines can tell. Ask again when they have come. */
    RECORD_NEXT_BATCH, /* A record that cannot join this batch. Ask again for the next batch. */
    RECORD_FATAL       /* The file cannot be read with these options. `error` says why. */
} record_kind;

/* Start it zeroed, and use it for one record after another. */
typedef struct record {
    size_t size; /* with the line end */
    seen_item values[MAX_FIELDS];
    char *copies[MAX_FIELDS]; /* Room for values whose escapes had to be removed. */
    message error;
} record;

static inline record_kind record_error(record *self, record_kind kind, message error) {
    self->error = error;
    return kind;
}

/* Each of these sets the record's error from a printf format, and gives the record's kind. */
#define BAD_RECORD(self, ...) record_error(self, RECORD_BAD, message_of(__VA_ARGS__))
#define FATAL_RECORD(self, ...) record_error(self, RECORD_FATAL, message_of(__VA_ARGS__))

/* Points the value of `field` at new room for `size` bytes, and returns the room. When memory runs
 * out, it sets the error and returns NULL. */
static inline char *record_allocate(record *self, size_t field, size_t size) {
    free(self->copies[field]);
    self->copies[field] = malloc(size + 1);
    self->values[field] = (seen_item){self->copies[field], size};
    if (self->copies[field] == NULL) {
        self->error = message_of("out of memory");
    }
    return self->copies[field];
}

static inline void record_free(record *self) {
    for (size_t i = 0; i < MAX_FIELDS; i++) {
        free(self->copies[i]);
    }
}

#endif
