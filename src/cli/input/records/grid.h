/* Tables as a database's shell or Markdown draws them, as records. See rule.h for their forms. */
#ifndef SEEN_CLI_INPUT_RECORDS_GRID_H
#define SEEN_CLI_INPUT_RECORDS_GRID_H

#include "input/records/layout.h"
#include "input/records/rule.h"

/* Start it zeroed. Lines go by their numbers, so that a row can be read a second time. */
typedef struct grid {
    rule rule;
    kept_row header;         /* without its rules; empty if the table has none */
    bool is_padded;          /* each cell has a space before it, and room for a mark after it */
    bool has_separators;     /* a rule or an empty line stands between every two rows */
    uint64_t first_row_line; /* of the present table; 0 until the file's first */
    uint64_t break_line;     /* the line after the last one that was no row */
} grid;

static inline bool grid_is_open(const grid *self) {
    return self->first_row_line > 0;
}

/* If a table starts at the query's first line, this settles `shape` for it and returns
 * RECORD_IGNORED, with the size of its header and rules. RECORD_FOUND means that none starts. */
record_kind grid_open(grid *self, layout *shape, const table_query *query, record *found);

/* Reads on in an open grid. A value that it finds may be empty. */
record_kind grid_read_row(grid *self, layout *shape, const table_query *query, record *found);

void grid_free(grid *self);

#endif
