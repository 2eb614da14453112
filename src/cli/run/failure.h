/* This puts a failed job into words, for the user and for the queue, and works out what the job and
 * the options ask to be done with its line. */
#ifndef SEEN_CLI_RUN_FAILURE_H
#define SEEN_CLI_RUN_FAILURE_H

#include "base/message.h"
#include "run/supervisor.h"

typedef struct job_failure {
    char reason[256];  /* printable, and as long as the queue keeps */
    uint64_t delay_ms; /* 0 leaves the delay to the back-off, or to --cooldown */
    bool gives_up;
    bool is_warning; /* the job never ran, which the user hears of even with --quiet */
} job_failure;

/* Describes the failure that `report` tells of. `line` is what the job was given. */
job_failure failure_of(const settings *given, const job_report *report, seen_item line);

/* Returns whether one call can tell the store of both failures. */
bool failures_are_alike(const job_failure *first, const job_failure *second);

/* Returns the start of a job's line, in quotes and fit for a terminal. If the line does not hold
 * its key, as a task's payload need not, the key comes first. */
message name_of_job(seen_item line, seen_item key);

#endif
