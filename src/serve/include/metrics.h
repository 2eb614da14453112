/* The figures of a place's filters, as Prometheus's text. */
#ifndef SEEN_SERVE_METRICS_H
#define SEEN_SERVE_METRICS_H

#include <stdbool.h>
#include <stdio.h>

#include "seen.h"

/* Set the first two, and zero the rest. */
typedef struct metrics {
    seen_place *place;
    void (*log)(const char *format, ...) __attribute__((format(printf, 1, 2))); /* or NULL */

    bool store_is_up;
    bool failed;   /* something could not be read */
    void *filters; /* a tsearch tree */
    bool has_counters;
    seen_counters total;
} metrics;

/* Takes the status of seen_ping, and returns whether the store is up. */
bool metrics_note_store(metrics *self, seen_status status);

/* Each reads figures from the store: of the filter that the place's address names; of all that it
 * lists; of these, as a seen_page_fn, but for any that has gone; or of one that is lost if it has
 * gone. A filter is read once. */
void metrics_add_own(metrics *self);
void metrics_add_all(metrics *self);
int metrics_add_named(void *self, const seen_item *names, size_t count);
void metrics_add_expected(metrics *self, seen_item name);

/* Adds the counters of the handles in `counted`, and the figures of their filters. */
void metrics_add_counters(metrics *self, seen_place *counted);

void metrics_write(const metrics *self, FILE *out);
void metrics_free(metrics *self);

#endif
