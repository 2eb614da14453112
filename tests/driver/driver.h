/* What the driver's verbs share. driver.c describes a request and its reply. */
#ifndef SEEN_TESTS_DRIVER_DRIVER_H
#define SEEN_TESTS_DRIVER_DRIVER_H

#include "seen.h"

/* A table of verbs ends with one that has no name. */
typedef struct verb {
    const char *name;
    seen_status (*run)(void);
} verb;

extern const verb queue_verbs[];

/* The filter that the last "open" request opened. */
extern seen_filter *filter;

/* A field of the current request, or NULL or 0 if the request lacks it. */
char *text(const char *name);
uint64_t number(const char *name);

/* Decodes the next comma-separated item over its own text. */
seen_item next_item(char **cursor);

typedef seen_status (*batch_fn)(seen_filter *, const seen_item *, size_t, seen_answer *);

/* Makes the call with the request's items, and prints the answers. A request with no `items` stands
 * for the numbered items from `first` on. */
seen_status answer_batch(batch_fn call);

#endif
