/* Reads the rows of a table as records. A table is a CSV or TSV file, or a table that a database's
 * shell has drawn (drawn_table.h). */
#ifndef SEEN_CLI_INPUT_TABLE_H
#define SEEN_CLI_INPUT_TABLE_H

#include "input/drawn_table.h"
#include "input/rejects.h"

/* The header that is to be printed or saved above the rows of the current batch. */
typedef struct heading {
    text_copy row;
    unsigned version; /* Rises whenever the header changes. It is 0 while there is no header. */
} heading;

typedef struct table {
    heading heading;
    bool has_multiline_rows; /* Some row of the input has taken several lines. */
    rejects *rejects;

    /* The rest is about the current file. */
    const char *file;
    layout layout;
    drawn_table drawn;
    bool has_warned; /* of a row whose quotes are ambiguous */
} table;

void table_start_file(table *self, const settings *given, const char *file, rejects *bad_lines);

/* Reads the row at the start of `input->lines`. Unless the row must be read again later, `result`
 * gets its size. */
record_kind table_read_row(table *self, const row_input *input, record *result);

/* Returns false, with an error in `result`, if the file had lines but lacked the key's column. */
bool table_finish_file(table *self, record *result);

void table_free(table *self);

#endif
