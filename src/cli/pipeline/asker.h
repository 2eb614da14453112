/* Gets a batch answered, through outages as --retry-for and --on-error direct. */
#ifndef SEEN_CLI_PIPELINE_ASKER_H
#define SEEN_CLI_PIPELINE_ASKER_H

#include "base/store.h"
#include "pipeline/guess.h"
#include "pipeline/job.h"

typedef struct asker {
    store store;
    const line_job *job;
    void (*abandon)(void *context); /* as for signals_enter_call */
    void *context;
    uint64_t more_grace_ms; /* for calls that are made some time after a signal */
    guesser guesser;
} asker;

/* Opens the filter, unless it is unavailable and the policy is to guess. */
exit_status asker_start(asker *self);

/* Fills in every answer; some may stay unanswered. False if the command must stop, and then it has
 * said why. */
bool asker_ask(asker *self, batch *lines);

#endif
