/* The creation parameters of BF.RESERVE and BF.INSERT. Both return an error reply, or NULL. */
#ifndef SEEN_SERVE_COMMANDS_PARAMETERS_H
#define SEEN_SERVE_COMMANDS_PARAMETERS_H

#include "filters/task.h"

const char *read_reserve_parameters(const seen_item *words, size_t count, order *asked);

/* `first_item` is the index of the word after ITEMS, or `count` if there is none. */
const char *read_insert_parameters(const seen_item *words, size_t count, order *asked,
                                   size_t *first_item);

#endif
