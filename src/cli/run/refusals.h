/* The keys that the store has just refused to lease. Their repeats are skipped without a round
 * trip each, which a popular line that is held or cooling down would otherwise cost. */
#ifndef SEEN_CLI_RUN_REFUSALS_H
#define SEEN_CLI_RUN_REFUSALS_H

#include <stdbool.h>

#include "seen.h"

typedef struct refusals {
    void *tree;
} refusals;

/* `key` is borrowed until the next refusals_forget. */
void refusals_note(refusals *self, const seen_item *key);
bool refusals_include(const refusals *self, const seen_item *key);
void refusals_forget(refusals *self);

#endif
