/* What is known of one filter, in the tree of a `metrics`. */
#ifndef SEEN_SERVE_METRICS_FIGURES_H
#define SEEN_SERVE_METRICS_FIGURES_H

#include <stdbool.h>

#include "seen.h"

typedef struct figures {
    seen_item name; /* its bytes follow */
    bool asked;     /* of the store */
    bool is_up;
    seen_info info;
    bool has_queue;
    seen_queue_info queue;
    bool has_counters;
    seen_counters counters;
} figures;

#endif
