/* With --on-error seen or --on-error new, the guesser makes up answers while the store is
 * unavailable.
 *
 * Lines should not wait for a time-out in every batch. So with a single server, a probe watches for
 * the end of the outage on a thread and a connection of its own, and the worker skips the store
 * until the probe gets an answer. In a Cluster the worker goes on calling, because the other
 * masters still answer and the library skips a master that is down. */
#ifndef SEEN_CLI_PIPELINE_GUESS_H
#define SEEN_CLI_PIPELINE_GUESS_H

#include <pthread.h>

#include "base/filter.h"
#include "input/batch.h"

typedef struct store_probe {
    const char *address;
    seen_options options;
    pthread_t thread;
    bool is_running;
} store_probe;

/* Start it zeroed, and do not move it, since the probe's thread reads it. */
typedef struct guesser {
    uint64_t guessed_lines;
    bool is_guessing;      /* the last call found the store unavailable */
    uint64_t next_call_ms; /* the store is skipped until this time */
    uint64_t last_message_ms;
    store_probe probe;
} guesser;

/* Starts guessing, or continues to. Call it straight after a library call that took `cost_ms` to
 * find the store unavailable, because its message quotes that call's error. */
void guesser_record_outage(guesser *self, const cli_filter *target, uint64_t cost_ms);

/* Returns whether a call to the store would now only wait for another time-out. */
bool guesser_should_skip_store(guesser *self);

/* Answers each unanswered line with `guess`, and reminds the user of the outage once a minute. */
void guesser_fill_in(guesser *self, seen_answer guess, batch *lines);

/* Says how many lines were guessed, if any were. */
void guesser_report(const guesser *self, seen_answer guess);

/* Ends the process with `status` if the probe is still running, and otherwise returns. */
void guesser_exit_if_probing(guesser *self, exit_status status);

#endif
