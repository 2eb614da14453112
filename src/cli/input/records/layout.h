/* Works out, from the first lines of a file, its delimiter, its header and the key's columns. Each
 * line is judged as it comes, so a row never waits for the next. */
#ifndef SEEN_CLI_INPUT_RECORDS_LAYOUT_H
#define SEEN_CLI_INPUT_RECORDS_LAYOUT_H

#include "input/records/columns.h"
#include "input/records/record.h"

enum {
    MOST_LINES_ABOVE = 50
};

/* A row that outlasts its batch. */
typedef struct kept_row {
    char *text;
    size_t size;
} kept_row;

typedef struct table_query {
    seen_item lines; /* the row, and the whole lines after it */
    uint64_t line;   /* the number of the first */
    bool hashes;
    bool may_wait;      /* for more lines, to close a quote */
    bool batch_started; /* under the present heading */
} table_query;

/* A line below the header that had no hash, and so did not show that the rows had begun. */
typedef struct passed_line {
    uint64_t line;
    size_t cells;
} passed_line;

typedef struct layout {
    columns key;
    dialect form;
    char given_delimiter;  /* by the option or the file; else 0 */
    bool settled;          /* the rows have begun */
    bool has_rows;         /* though they may have shown no delimiter yet */
    bool tentative;        /* the header has only the name, so it may be a title */
    size_t width;          /* of the header, or 0 */
    kept_row header;       /* until then, the widest line so far */
    const char *missing;   /* the name that that line lacks */
    bool header_names_key; /* by number: its cell speaks of hashes, so rows follow it */
    size_t lines_above;
    passed_line passed[MOST_LINES_ABOVE + 1];
    size_t passed_count;
} layout;

layout layout_start(const settings *given);
void layout_free(layout *self);

/* Judges the line that the query starts with, and gives its size. RECORD_FOUND means that it is to
 * be read as a row, by `form` and `key`. Call it until it is settled. */
record_kind layout_study(layout *self, const table_query *query, record *line);

/* At the end of the file. False, with a fault, if its lines had no such column. */
bool layout_finish(layout *self, record *line);

#endif
