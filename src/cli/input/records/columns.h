/* Which columns --field names, and how well a line fits that under one delimiter. */
#ifndef SEEN_CLI_INPUT_RECORDS_COLUMNS_H
#define SEEN_CLI_INPUT_RECORDS_COLUMNS_H

#include "input/records/cells.h"

/* Columns count from 0. */
typedef struct columns {
    size_t count;
    const char *names[MAX_FIELDS]; /* NULL where it goes by number */
    size_t at[MAX_FIELDS];
    bool any_named;
} columns;

columns columns_of(const field_list *fields);

/* Whether a header's cell has that name. Unless `exactly` is set, "Info Hash" is info_hash. */
bool is_named(seen_item text, const char *name, bool exactly);

/* A line as one delimiter would cut it. */
typedef struct reading {
    dialect form;
    row_survey survey; /* of the first field */
    columns found;
    const char *missing; /* a name that no cell has */
    const char *twice;   /* one that several have */
    bool fits;           /* it has all the names or, by number, a hash in its place */
    bool tears_quotes;
} reading;

reading read_as(seen_item lines, dialect form, const columns *wanted, bool hashes);

#endif
