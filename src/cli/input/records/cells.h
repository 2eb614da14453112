/* The cells of one CSV or TSV row, found in place. A quoted cell may hold line ends. */
#ifndef SEEN_CLI_INPUT_RECORDS_CELLS_H
#define SEEN_CLI_INPUT_RECORDS_CELLS_H

#include <stdbool.h>

#include "base/settings.h"

typedef struct dialect {
    char delimiter; /* the line end itself, for a single column */
    char line_end;
    quote_style quote;
} dialect;

typedef struct cell {
    seen_item text; /* without its quotes, or else without the blanks around it */
    bool escaped;   /* it holds doubled quotes, or backslashes that escape */
} cell;

typedef enum quoting {
    QUOTES_SOUND,
    QUOTE_OPEN, /* more text may close it */
    QUOTE_STRAY /* the next quote is on another line, and does not end a cell */
} quoting;

typedef struct cell_cursor {
    const char *at; /* after the last cell, the start of the next row */
    const char *end;
    dialect form;
    quoting quotes; /* a cell whose quote is not closed is read as if it had none */
    bool torn;      /* so is one that goes on after its closing quote, and there was such a cell */
    bool done;
} cell_cursor;

/* `lines` starts with the row, and ends with a line end. */
cell_cursor cells_of(seen_item lines, dialect form);
bool cells_next(cell_cursor *self, cell *found);

/* What one pass over a row finds. */
typedef struct row_survey {
    size_t size; /* with its line end */
    size_t cells;
    size_t filled; /* the cells up to the last that is not empty */
    cell wanted;   /* empty if the row has no such column */
    quoting quotes;
    bool torn;
} row_survey;

/* Columns count from 0. */
row_survey survey_row(seen_item lines, dialect form, size_t column);

/* Writes an escaped cell's text to `room`, which may need as many bytes as the cell has. */
seen_item cell_unescaped(cell escaped, dialect form, char *room);

/* The size of the whole rows that `text` starts with. */
size_t whole_rows_size(const char *text, size_t size, dialect form);

#endif
