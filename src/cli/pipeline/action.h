/* What a command does with its lines. */
#ifndef SEEN_CLI_PIPELINE_ACTION_H
#define SEEN_CLI_PIPELINE_ACTION_H

#include "input/batch.h"
#include "pipeline/progress.h"

typedef struct line_action {
    /* Fills in the answers. `lines` may be only the part of a batch that is asked again. */
    seen_status (*ask)(void *context, seen_filter *filter, const batch *lines);
    void *context;
    bool records; /* asking changes the filter */
    bool leases;  /* it changes only leases, and records no item */
    bool queues;  /* it changes only the queue, in batches of at most SMALL_BATCH_LINES */
    bool never_creates;
    bool never_looks;   /* at the filter's bits */
    bool never_guessed; /* under --on-error too, its lines stay unanswered */
    answer_set prints;  /* lines with these answers go to standard output */
    answer_set seeks;   /* if set, the status is 1 unless some line has one of these answers */
    tally_fn sum_up;    /* NULL counts the new lines and the seen */
} line_action;

/* The two plain ways to ask, which need no context. */
seen_status ask_add(void *context, seen_filter *filter, const batch *lines);
seen_status ask_check(void *context, seen_filter *filter, const batch *lines);

/* Whether a line that is printed could not be had by asking again. */
static inline bool action_prints_once(const line_action *action) {
    return action->records && action->prints != 0;
}

#endif
