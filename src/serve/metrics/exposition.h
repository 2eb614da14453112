/* Prometheus's text format. */
#ifndef SEEN_SERVE_METRICS_EXPOSITION_H
#define SEEN_SERVE_METRICS_EXPOSITION_H

#include <stdio.h>

#include "seen.h"

/* One metric, whose samples must stand together. */
typedef struct exposition {
    FILE *out;
    const char *prefix;
    const char *name;
    const char *type;
    const char *help; /* NULL once it has been written, as it is before the first sample */
    seen_item filter; /* for the label of that name; its data is NULL for none */
} exposition;

/* `suffix` follows the name. `labels` is as in `verb="add"`, or empty. */
void put_sample(exposition *self, const char *suffix, const char *labels, double value);

#endif
