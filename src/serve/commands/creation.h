/* These functions read the options with which BF.RESERVE and BF.INSERT create a filter. Each takes
 * the whole request, and fills in `asked`. It returns the error to reply with, or NULL. */
#ifndef SEEN_SERVE_COMMANDS_CREATION_H
#define SEEN_SERVE_COMMANDS_CREATION_H

#include "filters/operation.h"

/* BF.RESERVE key error-rate capacity [EXPANSION n] [NONSCALING] */
const char *read_reserve_options(const seen_item *words, size_t count, arguments *asked);

/* BF.INSERT key [CAPACITY n] [ERROR rate] [EXPANSION n] [NOCREATE] [NONSCALING] ITEMS item...
 * Sets `*first_item` to the index of the word after ITEMS, or to `count` if there is none. */
const char *read_insert_options(const seen_item *words, size_t count, arguments *asked,
                                size_t *first_item);

#endif
