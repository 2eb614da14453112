/* Filters' names, one after another in a buffer. */
#ifndef SEEN_SERVE_PROTOCOL_NAMES_H
#define SEEN_SERVE_PROTOCOL_NAMES_H

#include "protocol/buffer.h"
#include "seen.h"

/* A seen_page_fn, whose context is the buffer. It cancels when out of memory. */
int names_append(void *names, const seen_item *more, size_t count);

/* Gives the name that ends at `*end`, and steps back over it. */
seen_item names_before(const buffer *names, size_t *end);

#endif
