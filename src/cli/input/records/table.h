/* Rows of CSV, of TSV or of a drawn table, as records. */
#ifndef SEEN_CLI_INPUT_RECORDS_TABLE_H
#define SEEN_CLI_INPUT_RECORDS_TABLE_H

#include "input/records/grid.h"
#include "input/rejects.h"

/* The header over the rows in hand. `edition` rises with each new one, and is 0 for none. */
typedef struct heading {
    kept_row row;
    unsigned edition;
} heading;

typedef struct table {
    layout layout; /* of the current file */
    grid grid;     /* open if that file is a drawn table */
    heading heading;
    bool has_tall_rows; /* some cell has held a line end */
    const char *file;
    const char *doubt; /* about the last row, which may be unfinished */
    bool warned;       /* of one, in this file */
    rejects *rejects;
} table;

void table_start_file(table *self, const settings *given, const char *file, rejects *bad_lines);
record_kind table_read_row(table *self, const table_query *query, record *found);

static inline bool table_has_doubt(const table *self) {
    return self->doubt != NULL && !self->warned;
}

/* Tells of it now, for a row that keeps a live pipe waiting. */
void table_warn(table *self, uint64_t line);

/* False, with a fault, if the file had lines but no such column. */
bool table_finish_file(table *self, record *found);

void table_free(table *self);

#endif
