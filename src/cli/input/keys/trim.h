/* What people leave around an item. */
#ifndef SEEN_CLI_INPUT_KEYS_TRIM_H
#define SEEN_CLI_INPUT_KEYS_TRIM_H

#include "seen.h"

/* Without blanks, those that look like none included. */
seen_item without_blanks(seen_item text);

/* Without quotes of any kind, commas and semicolons too. */
seen_item without_wrapping(seen_item text);

#endif
