/* What run asks of the store. */
#ifndef SEEN_CLI_RUN_REQUESTS_H
#define SEEN_CLI_RUN_REQUESTS_H

#include "base/filter.h"
#include "pipeline/action.h"

/* Only a claim is guessed, so each line is guessed once, and no success passes for recorded. The
 * settings must outlast each request. */
line_action request_check(void);
line_action request_claim(const settings *given);

/* Succeeds only if every master that the worker needs answers. */
line_action request_every_master(cli_filter *target);

/* How to tell the store of jobs: through leases, or with --queue through the queue. There, each key
 * must be followed by its task's token, which so stays with it when it is asked again. */
typedef struct job_requests {
    line_action renew;
    line_action confirm;
    line_action fail;
    line_action hand_back;
} job_requests;

job_requests requests_for_jobs(const settings *given);

seen_terms queue_terms(const settings *given);

#endif
