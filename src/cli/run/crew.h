/* The command's side of the pipes to the foreman. */
#ifndef SEEN_CLI_RUN_CREW_H
#define SEEN_CLI_RUN_CREW_H

#include "run/foreman.h"
#include "seen.h"

typedef struct crew {
    pid_t foreman; /* 0 unless hired */
    int orders;
    int reports; /* readable when a job has ended */
    bool lost;   /* the foreman has died, and that has been told */
} crew;

/* Call before any thread starts or any store opens. Says why if it fails. */
bool crew_hire(crew *self, const foreman_terms *terms);

/* `line` holds no NUL, and at most MAX_ARGUMENT_SIZE bytes. */
void crew_start(crew *self, size_t slot, seen_item line);
void crew_stop(crew *self, size_t slot);

/* Never waits. False if no job has ended. */
bool crew_next_report(crew *self, job_report *report);

/* With `kill_all`, returns once nothing is left of any job, even of those that have ended. */
void crew_dismiss(crew *self, bool kill_all);

#endif
