/* The supervisor is a child process of `seen run` that starts the jobs, times them and stops them.
 * The command sends it orders through one pipe, and reads a report of each job's end from another.
 *
 * It is a separate process for two reasons. It never calls the store, so time limits hold during an
 * outage. And it outlives even a SIGKILL of the command: if the pipe of orders closes without an
 * order to exit, it kills every process that the jobs have started. */
#ifndef SEEN_CLI_RUN_SUPERVISOR_H
#define SEEN_CLI_RUN_SUPERVISOR_H

#include <stdint.h>

#include "run/fail_file.h"
#include "run/spawn.h"

enum {
    STOP_GRACE_MS = 2000 /* a job that is stopped gets this long between SIGTERM and SIGKILL */
};

typedef enum job_end {
    JOB_SUCCEEDED,
    JOB_FAILED, /* by its exit status, by a signal, or by writing to the file of SEEN_FAIL */
    JOB_TIMED_OUT,
    JOB_STOPPED, /* by supervisor_stop_job */
    JOB_NOT_STARTED
} job_end;

/* Exactly one report comes for each job. After that, the job's slot may be used again. */
typedef struct job_report {
    uint32_t slot;
    job_end end;
    int error;  /* for JOB_NOT_STARTED, the errno from spawn_job */
    int status; /* for JOB_FAILED, as waitpid gave it */
    /* The supervisor has had a SIGTERM. It is in a session of its own, so the sender is probably
     * signalling every process, and has reached the job too. */
    int got_sigterm_too;
    char fail_text[FAIL_TEXT_SIZE]; /* from fail_file_collect */
} job_report;

/* This is the command's handle on the supervisor. Start it zeroed. */
typedef struct supervisor_client {
    pid_t pid; /* 0 before supervisor_begin and after supervisor_end */
    int orders;
    int reports;   /* this is readable when a job has ended */
    bool has_died; /* the supervisor has died unasked, and a message has said so */
} supervisor_client;

/* Forks the supervisor, or says why it cannot. Call it before any thread starts or store opens. */
bool supervisor_begin(supervisor_client *self, const settings *given);

/* These two only send an order. `slot` is a number below --jobs that identifies the job. */
void supervisor_start_job(supervisor_client *self, size_t slot, const job_input *input);
void supervisor_stop_job(supervisor_client *self, size_t slot);

/* Reads one report, or returns false if there is none. It never waits. */
bool supervisor_next_report(supervisor_client *self, job_report *report);

/* Waits for the supervisor to exit. With `kill_all`, the supervisor first kills whatever is left of
 * any job, even a background process of a job that has ended. A second call does nothing. */
void supervisor_end(supervisor_client *self, bool kill_all);

#endif
