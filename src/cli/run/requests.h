/* What run asks of the store. Each duration must outlast its request. */
#ifndef SEEN_CLI_RUN_REQUESTS_H
#define SEEN_CLI_RUN_REQUESTS_H

#include "pipeline/job.h"

/* Only a claim is guessed, so each line is guessed once, and no success passes for recorded. */
line_job request_check(void);
line_job request_claim(const uint64_t *lease_ms);
line_job request_renewal(const uint64_t *lease_ms);
line_job request_confirmation(void);
line_job request_release(const uint64_t *cooldown_ms);

#endif
