/* A client's key is the name of a filter. These functions check a key, and spell it for the log. */
#ifndef SEEN_SERVE_FILTERS_KEYS_H
#define SEEN_SERVE_FILTERS_KEYS_H

#include "filters/operation.h"
#include "serve.h"

typedef struct printable_key {
    char text[3 * MAX_KEY + 1];
} printable_key;

/* Escapes the key as in the name of its file, or in its URL. The key must have passed key_check. */
printable_key key_to_print(seen_item key);

/* Returns SEEN_OK if the store can have a filter of this name, and otherwise fills in `failure`. */
seen_status key_check(const serve_config *config, seen_item key, outcome *failure);

#endif
