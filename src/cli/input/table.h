/* --field: rows whose key is one cell. */
#ifndef SEEN_CLI_INPUT_TABLE_H
#define SEEN_CLI_INPUT_TABLE_H

#include "input/layout.h"

/* The header over the rows in hand. `edition` rises with each new one, and is 0 for none. */
typedef struct heading {
    kept_row row;
    unsigned edition;
} heading;

typedef struct table {
    layout layout; /* of the current file */
    heading heading;
    bool has_tall_rows; /* some cell has held a line end */
} table;

typedef struct table_query {
    seen_item lines; /* the row, and the whole lines after it */
    bool hashes;
    bool may_wait;      /* for more lines, to close a quote */
    bool batch_started; /* under the present heading */
} table_query;

typedef enum row_kind {
    ROW_KEYED,
    ROW_IGNORED,    /* blank, a comment, a title or a header */
    ROW_BAD,        /* layout.fault says why */
    ROW_UNFINISHED, /* ask again with more lines */
    ROW_DEFERRED,   /* it has another header: ask again for the next batch */
    ROW_FATAL       /* the file cannot be read so, and layout.fault says why */
} row_kind;

typedef struct table_row {
    row_kind kind;
    size_t size;
    cell key;
} table_row;

void table_start_file(table *self, const settings *given);
table_row table_read_row(table *self, const table_query *query);

/* False, with layout.fault, if the file had lines but no such column. */
bool table_finish_file(table *self);

void table_free(table *self);

#endif
