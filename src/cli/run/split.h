/* --split: a row's cells, as arguments. */
#ifndef SEEN_CLI_RUN_SPLIT_H
#define SEEN_CLI_RUN_SPLIT_H

#include "base/settings.h"

/* Returns at least one cell, and then NULL, in one block; or NULL when out of memory. `line` is
 * followed by a NUL. A `delimiter` of 0 is worked out from where `key` stands in the line. */
char **split_row(seen_item line, seen_item key, char delimiter, quote_style quote);

#endif
