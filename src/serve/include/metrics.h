/* These functions gather the figures of a place's filters, and write them in Prometheus's text
 * format. `seen metrics` and the /metrics page of `seen serve` both use them: first
 * metrics_note_store, then any of the metrics_add functions, then metrics_write, and last
 * metrics_free. */
#ifndef SEEN_SERVE_METRICS_H
#define SEEN_SERVE_METRICS_H

#include <stdbool.h>
#include <stdio.h>

#include "seen.h"

/* The caller sets `place` and `log`, and zeroes the rest. */
typedef struct metrics {
    seen_place *place;
    void (*log)(const char *format, ...) __attribute__((format(printf, 1, 2))); /* or NULL */

    bool store_is_up;
    bool failed;   /* something could not be read */
    void *filters; /* a tsearch tree of filter_figures, by name */
    bool has_counters;
    seen_counters total; /* of all filters */
} metrics;

/* Records the status that seen_ping returned, and returns whether the store is up. */
bool metrics_note_store(metrics *self, seen_status status);

/* ---- These read figures from the store. A filter that is added twice is read once. ---- */

/* Adds the filter that the place's own address names. */
void metrics_add_own(metrics *self);

/* Lists the place's filters, and adds them all. */
void metrics_add_all(metrics *self);

/* Adds a filter from a listing. If it has gone since, it is left out. */
void metrics_add_listed(metrics *self, seen_item name);

/* Adds a filter that should exist. If it has gone, it is reported as down. */
void metrics_add_known(metrics *self, seen_item name);

/* Adds the counters of the handles that are open in `counted`, and those handles' filters. */
void metrics_add_counters(metrics *self, seen_place *counted);

/* ---- The result ---- */

void metrics_write(const metrics *self, FILE *out);
void metrics_free(metrics *self);

#endif
