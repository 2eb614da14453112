/* Gets a batch answered. */
#ifndef SEEN_CLI_PIPELINE_ASKER_H
#define SEEN_CLI_PIPELINE_ASKER_H

#include "base/store.h"
#include "pipeline/job.h"

#define UNANSWERED (ANSWER_BIT(SEEN_SKIPPED) | ANSWER_BIT(SEEN_UNKNOWN))

typedef struct asker {
    store store;
    const line_job *job;
    void (*abandon)(void *context); /* as for signals_enter_call */
    void *context;
} asker;

/* Opens the filter. */
exit_status asker_start(asker *self);

/* Fills in every answer. False if the command must stop, and then it has said why. */
bool asker_ask(asker *self, batch *lines);

#endif
