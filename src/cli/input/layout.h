/* Works out the layout of a CSV or TSV file from its first lines: its delimiter, its header, and
 * the columns of the key. layout.c states the rules. */
#ifndef SEEN_CLI_INPUT_LAYOUT_H
#define SEEN_CLI_INPUT_LAYOUT_H

#include "input/cells.h"
#include "input/record.h"

enum {
    MAX_TITLE_LINES = 50
};

/* What the parsers of rows are given. */
typedef struct row_input {
    seen_item lines;      /* The row to parse, and all the whole lines that were read after it. */
    uint64_t line_number; /* of the first of `lines` */
    bool wants_hashes;    /* The filter holds infohashes. */
    bool may_wait;        /* More lines may come, so the parser may answer RECORD_INCOMPLETE. */
    bool batch_has_rows;
} row_input;

/* A copy of some lines, in memory that its holder frees. */
typedef struct text_copy {
    char *text;
    size_t size;
} text_copy;

/* Replaces what `self` holds with a copy of `text`. Returns false when memory runs out. */
bool text_copy_set(text_copy *self, seen_item text);

/* The columns that --field chooses. */
typedef struct key_columns {
    size_t count;
    const char *names[MAX_FIELDS]; /* NULL for a field that was given as a number */
    size_t index[MAX_FIELDS];      /* Counts from 0. For a name, the header supplies it. */
    bool has_names;
} key_columns;

/* Whether a cell of a header is `name`. Unless `exactly` is set, "Info Hash" matches info_hash. */
bool cell_has_name(seen_item text, const char *name, bool exactly);

typedef enum layout_stage {
    LAYOUT_ABOVE_ROWS, /* Only titles, or what may be the header, have come. */
    LAYOUT_LONE_NAME,  /* The last line held only the field's name: it is a header or a title. */
    LAYOUT_FIRST_ROWS, /* Rows have come, but none has shown the delimiter. */
    LAYOUT_KNOWN
} layout_stage;

/* A line between the header and the first hash. It is a second title, or else a bad row. */
typedef struct hashless_line {
    uint64_t number;
    size_t cells;
} hashless_line;

typedef struct layout {
    layout_stage stage;
    key_columns key;
    dialect form;
    char given_delimiter; /* from --delimiter or a "sep=" line; 0 if there was neither */
    text_copy header;     /* The best candidate so far, until table.c takes it for printing. */
    size_t width; /* How many columns the header has. It is 0 if rows may have any number. */

    /* These serve only the search for the header. */
    size_t lines_above;
    const char *missing_name; /* A name from --field that `header` lacks. */
    bool header_names_hashes; /* The header's cell in the key's column has a word such as "hash". */
    hashless_line hashless[MAX_TITLE_LINES + 1];
    size_t hashless_count;
} layout;

layout layout_start(const settings *given);
void layout_drop_header(layout *self);

/* Call this for each line until the stage is LAYOUT_KNOWN. RECORD_DATA means that the line is a
 * row, to be read by `form` and `key`; `hashless` then lists the bad rows above it. */
record_kind layout_read_line(layout *self, const row_input *input, record *result);

/* Call at the end of the file. Returns false, with an error, if no line had the key's column. */
bool layout_finish(layout *self, record *result);

#endif
