/* The command's side of the pipes to the supervisor. */
#ifndef SEEN_CLI_RUN_JOBS_H
#define SEEN_CLI_RUN_JOBS_H

#include "run/supervisor.h"

typedef struct jobs {
    pid_t supervisor; /* 0 until it begins */
    int orders;
    int reports; /* readable when a job has ended */
    bool lost;   /* the supervisor has died, and that has been told */
} jobs;

/* Call before any thread starts or any store opens. Says why if it fails. */
bool jobs_begin(jobs *self, const supervisor_terms *terms);

void jobs_start(jobs *self, size_t slot, const job_input *input);
void jobs_stop(jobs *self, size_t slot);

/* Never waits. False if no job has ended. */
bool jobs_next_report(jobs *self, job_report *report);

/* With `kill_all`, returns once nothing is left of any job, even of those that have ended. */
void jobs_end(jobs *self, bool kill_all);

#endif
