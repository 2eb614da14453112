/* Works out, from the first lines of a file, its delimiter, its header and the key's column. Each
 * line is judged as it comes, so a row never waits for the next. */
#ifndef SEEN_CLI_INPUT_LAYOUT_H
#define SEEN_CLI_INPUT_LAYOUT_H

#include "base/message.h"
#include "base/settings.h"
#include "input/cells.h"

/* A row that outlasts its batch. */
typedef struct kept_row {
    char *text;
    size_t size;
} kept_row;

typedef struct layout {
    const char *name; /* of the column; NULL if it goes by number */
    size_t column;
    dialect form;
    bool has_delimiter;
    bool settled;    /* the rows have begun */
    bool tentative;  /* the header has only the name, so it may be a title */
    size_t width;    /* of the header, or 0 */
    kept_row header; /* until then, the widest line so far */
    size_t lines_above;
    phrase fault;
} layout;

typedef enum layout_verdict {
    LAYOUT_ROW,        /* read this line as a row, by `form` and `column` */
    LAYOUT_ABOVE,      /* it is a title or the header */
    LAYOUT_UNFINISHED, /* it goes on in text that has not come yet */
    LAYOUT_FAILED      /* `fault` says why */
} layout_verdict;

layout layout_start(const settings *given);
void layout_free(layout *self);

/* Judges the line that `lines` starts with, and gives its `size`. Call it until it is settled. */
layout_verdict layout_study(layout *self, seen_item lines, bool hashes, bool may_wait,
                            size_t *size);

/* At the end of the file. False, with a `fault`, if its lines had no such column. */
bool layout_finish(layout *self);

#endif
