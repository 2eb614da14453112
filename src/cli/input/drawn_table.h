/* Reads a table that a database's shell, or Markdown, has drawn, as records. border.h shows the
 * forms of such tables, and defines the words "border", "framed" and "footer". */
#ifndef SEEN_CLI_INPUT_DRAWN_TABLE_H
#define SEEN_CLI_INPUT_DRAWN_TABLE_H

#include "input/border.h"
#include "input/layout.h"

/* Start it zeroed. It remembers lines by their numbers, and not by flags, so that parsing the same
 * row twice gives the same answer. */
typedef struct drawn_table {
    border border;           /* The border above the first row. */
    text_copy header;        /* Without its borders. It is empty if the table has no header. */
    bool is_padded;          /* Each cell has a space before it, and a space or a mark after it. */
    bool has_separators;     /* A border or an empty line stands between every two rows. */
    uint64_t first_row_line; /* of the current table; 0 until the file's first table starts */
    uint64_t line_after_gap; /* The line after the last that was no row. A table may start there. */
} drawn_table;

static inline bool drawn_table_has_started(const drawn_table *self) {
    return self->first_row_line > 0;
}

/* If a table starts at the first line of the input, this fills in `shape` for it and returns
 * RECORD_SKIPPED, with the size of its header and borders. RECORD_DATA means that no table starts
 * there. */
record_kind drawn_table_try_start(drawn_table *self, layout *shape, const row_input *input,
                                  record *result);

/* Reads the next row of a table that has started. The values that it finds may be empty. */
record_kind drawn_table_read_row(drawn_table *self, layout *shape, const row_input *input,
                                 record *result);

void drawn_table_free(drawn_table *self);

#endif
