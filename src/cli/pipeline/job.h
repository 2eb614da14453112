/* What a command does with its lines. */
#ifndef SEEN_CLI_PIPELINE_JOB_H
#define SEEN_CLI_PIPELINE_JOB_H

#include "input/batch.h"
#include "pipeline/progress.h"

typedef struct line_job {
    seen_status (*ask)(void *context, seen_filter *filter, const seen_item *items, size_t count,
                       seen_answer *answers);
    void *context;
    bool records; /* asking changes the filter */
    bool leases;  /* it changes only leases, and records no item */
    bool never_creates;
    bool never_guessed; /* under --on-error too, its lines stay unanswered */
    answer_set prints;  /* lines with these answers go to standard output */
    answer_set seeks;   /* if set, the status is 1 unless some line has one of these answers */
    tally_fn sum_up;    /* NULL counts the new lines and the seen */
} line_job;

/* The two plain ways to ask, which need no context. */
seen_status ask_add(void *context, seen_filter *filter, const seen_item *items, size_t count,
                    seen_answer *answers);
seen_status ask_check(void *context, seen_filter *filter, const seen_item *items, size_t count,
                      seen_answer *answers);

/* Whether a line that is printed could not be had by asking again. */
static inline bool job_prints_once(const line_job *job) {
    return job->records && job->prints != 0;
}

#endif
