/* Gets a batch answered, through outages as --retry-for and --on-error direct. */
#ifndef SEEN_CLI_PIPELINE_ASKER_H
#define SEEN_CLI_PIPELINE_ASKER_H

#include "base/filter.h"
#include "pipeline/action.h"
#include "pipeline/guess.h"

enum {
    RECHECK_MS = 250 /* how often a command that has other work sees if an outage is over */
};

typedef struct asker {
    cli_filter target;
    const line_action *action;
    void (*abandon)(void *context); /* as for signals_enter_call */
    void *context;
    uint64_t more_grace_ms; /* for calls that are made some time after a signal */
    guesser guesser;
    uint64_t ping_at_ms; /* while guessing in a Cluster, when to see if every master is back */
    bool loaded;         /* the mirror, if it has one */
    bool faltered;       /* a try has failed since the last asker_review */
} asker;

/* Opens the filter, unless it is unavailable and the policy is to guess. */
exit_status asker_start(asker *self);

/* Fills in every answer; some may stay unanswered. False if the command must stop, and then it has
 * said why. */
bool asker_ask(asker *self, batch *lines);

/* Asks only once, for a caller with other work to do between tries. An outage is no reason to stop
 * while --retry-for lasts. It never guesses. */
bool asker_try(asker *self, batch *lines);

/* Asks again about the lines that have no answer: once, or `until_answered`. It never guesses. The
 * outage ends if they all get an answer. */
bool asker_retry(asker *self, batch *lines, bool until_answered);

/* As asker_try, once a failure has been told. */
void asker_try_quietly(asker *self, batch *lines);

/* One try that succeeds may have missed the master that is down. So an outage ends here, once every
 * try since the last review has succeeded. */
void asker_review(asker *self);

#endif
