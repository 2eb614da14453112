/* The supervisor: a process of its own, which starts the jobs, times them and stops them.
 *
 * It never calls the store, so time limits hold during an outage. And it outlives even a SIGKILL of
 * the command: when its orders end without ORDER_LEAVE, it kills all that the jobs have started. */
#ifndef SEEN_CLI_RUN_SUPERVISOR_H
#define SEEN_CLI_RUN_SUPERVISOR_H

#include <stdint.h>

#include "run/spawn.h"

enum {
    STOP_GRACE_MS = 2000 /* from SIGTERM to SIGKILL */
};

typedef enum order_kind {
    ORDER_START,
    ORDER_STOP,
    ORDER_LEAVE
} order_kind;

/* A line and a key follow it. */
typedef struct order {
    order_kind kind;
    uint32_t slot;
    uint32_t line_size;
    uint32_t key_size;
    uint32_t attempt;
    uint32_t delimiter; /* a char, widened so that the struct has no padding to send */
} order;

typedef enum job_end {
    JOB_SUCCEEDED,
    JOB_FAILED,
    JOB_TIMED_OUT,
    JOB_STOPPED,
    JOB_NOT_STARTED
} job_end;

/* One comes for each ORDER_START, after which the slot is free. */
typedef struct job_report {
    uint32_t slot;
    job_end end;
    int error; /* the errno behind JOB_NOT_STARTED */
} job_report;

typedef struct supervisor_terms {
    job_template form;
    size_t slots;
    uint64_t time_limit_ms; /* 0 for none */
} supervisor_terms;

/* Runs in a new child, with the ends of two pipes. */
_Noreturn void supervisor_main(const supervisor_terms *terms, int orders, int reports);

#endif
