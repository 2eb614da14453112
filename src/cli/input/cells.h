/* Finds the cells of one CSV or TSV row, without copying them. A quoted cell may hold delimiters
 * and line ends, so a row may take several lines. */
#ifndef SEEN_CLI_INPUT_CELLS_H
#define SEEN_CLI_INPUT_CELLS_H

#include "base/settings.h"
#include "input/text.h"

typedef struct dialect {
    char delimiter; /* For a table with a single column, this is the line end. */
    char line_end;
    quote_style quote;
} dialect;

typedef struct cell {
    seen_item text; /* without its quotes or, if it has none, without the blanks around it */
    bool escaped;   /* The text has doubled quotes or backslashes for cell_unescaped to remove. */
} cell;

/* Whether a row's quotes are closed. A cell whose quote is not closed is read as plain text. */
typedef enum quote_state {
    QUOTES_CLOSED,
    QUOTE_OPEN, /* The text ends inside a quote, which more text may close. */
    QUOTE_STRAY /* The matching quote is on a later line, and is not at the end of a cell. */
} quote_state;

typedef struct cell_cursor {
    const char *at; /* The next cell or, after the last cell, the next row. */
    const char *end;
    dialect form;
    quote_state quotes;
    bool has_text_after_quote; /* A cell such as `"Heroes" S01` was met, and read as plain text. */
    bool done;
} cell_cursor;

/* Starts on the first row of `lines`, which must end with a line end. */
cell_cursor cells_of(seen_item lines, dialect form);

/* Gives the next cell of the row. Returns false after the last. */
bool cells_next(cell_cursor *self, cell *found);

/* What one pass over the cells of a row finds. */
typedef struct row_survey {
    size_t size; /* with the line end */
    size_t cells;
    size_t filled; /* The number of cells up to and including the last that is not empty. */
    cell wanted;   /* The cell in the column that was asked for. It is empty if there is none. */
    quote_state quotes;
    bool has_text_after_quote;
} row_survey;

/* Passes over the first row of `lines`. `column` counts from 0. */
row_survey survey_row(seen_item lines, dialect form, size_t column);

/* Writes the cell's text without its escapes to `room`, which must be as large as the text. */
seen_item cell_unescaped(cell escaped, dialect form, char *room);

/* Returns the size of the whole rows that `text` starts with. */
size_t whole_rows_size(const char *text, size_t size, dialect form);

#endif
