/* The second stage gives records: each a row or a line of JSON, with the values of its fields. */
#ifndef SEEN_CLI_INPUT_RECORDS_RECORD_H
#define SEEN_CLI_INPUT_RECORDS_RECORD_H

#include "base/message.h"
#include "base/settings.h"

typedef enum record_kind {
    RECORD_FOUND,
    RECORD_IGNORED,    /* blank, a comment, a title or a header */
    RECORD_BAD,        /* `fault` says why */
    RECORD_UNFINISHED, /* ask again with more lines */
    RECORD_DEFERRED,   /* it cannot join this batch: ask again for the next */
    RECORD_FATAL       /* the file cannot be read so, and `fault` says why */
} record_kind;

/* Start it zeroed, and use it for one record after another. */
typedef struct record {
    size_t size; /* with its line end */
    seen_item values[MAX_FIELDS];
    char *copies[MAX_FIELDS]; /* room for the values that differ from their text */
    message fault;
} record;

static inline record_kind record_fault(record *self, record_kind kind, message fault) {
    self->fault = fault;
    return kind;
}

/* Points a value at room for `size` bytes. NULL, with a fault, when out of memory. */
char *record_room(record *self, size_t field, size_t size);

void record_free(record *self);

#endif
