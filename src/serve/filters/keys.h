/* What a client's key may be, and how the log spells it. */
#ifndef SEEN_SERVE_FILTERS_KEYS_H
#define SEEN_SERVE_FILTERS_KEYS_H

#include "filters/task.h"
#include "serve.h"

typedef struct key_name {
    char text[3 * MAX_KEY + 1];
} key_name;

/* Escaped as in the name of its file, or in its URL. The key must have passed check_key. */
key_name name_of_key(seen_item key);

seen_status check_key(const serve_config *config, seen_item key, outcome *failure);

#endif
