/* These are the figures of one filter, which metrics.c reads and text.c writes. */
#ifndef SEEN_SERVE_METRICS_FIGURES_H
#define SEEN_SERVE_METRICS_FIGURES_H

#include <search.h>
#include <stdbool.h>

#include "seen.h"

typedef struct filter_figures {
    seen_item name;    /* points to `name_bytes` */
    bool is_name_text; /* the name can stand in a label without being percent-coded */
    bool was_read;     /* the store was asked about it, and it exists or should exist */
    bool is_up;        /* it could be read, and `info` is set */
    seen_info info;
    bool has_queue;
    bool is_queue_unreadable;
    seen_queue_info queue;
    seen_terms policy;
    bool has_counters;
    seen_counters counters;
    char name_bytes[];
} filter_figures;

/* twalk_r visits an inner node three times and a leaf once. This returns a node's figures at the
 * one visit that comes in the order of their names, and NULL at any other visit. */
static inline filter_figures *figures_in_order(const void *node, VISIT visit) {
    return visit == postorder || visit == leaf ? *(filter_figures *const *)node : NULL;
}

#endif
