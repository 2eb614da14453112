/* Rows whose quotes could be read in two ways, when --quote has not said which. */
#ifndef SEEN_CLI_INPUT_RECORDS_DOUBTS_H
#define SEEN_CLI_INPUT_RECORDS_DOUBTS_H

#include "input/records/cells.h"

typedef struct doubt {
    const char *reason; /* NULL for none. It names the option that settles it. */
    bool is_grave;      /* rows or the key depend on the reading, so the first line is bad */
} doubt;

/* `row` is the survey of the row that `lines` starts with, which may be unfinished. `width` is the
 * header's, or 0. */
doubt doubt_about(seen_item lines, const row_survey *row, dialect form, size_t column,
                  size_t width);

#endif
