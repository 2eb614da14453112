/* --on-error seen|new: answers made up while the store is unavailable. */
#ifndef SEEN_CLI_PIPELINE_GUESS_H
#define SEEN_CLI_PIPELINE_GUESS_H

#include "base/filter.h"
#include "input/batch.h"
#include "pipeline/probe.h"

/* Start it zeroed. */
typedef struct guesser {
    uint64_t count;
    bool active;          /* the last call found the store unavailable */
    uint64_t next_try_ms; /* no call before this */
    uint64_t last_told_ms;
    probe probe;
} guesser;

/* Call straight after a call that took `cost_ms` to find the store unavailable. */
void guesser_note_outage(guesser *self, const cli_filter *target, uint64_t cost_ms);

/* Whether asking now would only be to wait for another time-out. */
bool guesser_store_is_down(guesser *self);

/* Gives each unanswered line the policy's answer. */
void guesser_fill_in(guesser *self, seen_answer guess, batch *lines);

void guesser_report(const guesser *self, seen_answer guess);

#endif
