#include "pipeline/guess.h"

#include "base/clock.h"
#include "base/units.h"

enum {
    REMINDER_MS = 60000,
    REST_FACTOR = 4 /* so that time-outs take at most a fifth of the time */
};

static const char *guess_name(seen_answer guess) {
    return guess == SEEN_NEW ? "new" : "seen";
}

void guesser_note_outage(guesser *self, const cli_filter *target, uint64_t cost_ms) {
    uint64_t now = clock_ms();
    /* In a Cluster the other masters still answer, and the library skips those that are down. */
    bool partial = target->place_info.masters > 1;
    if (self->active) {
        /* A probe got through and we did not, as when replicas are missing. */
        bool timed_out = !partial || cost_ms >= target->place_info.timeout_ms / 2;
        self->next_try_ms = timed_out ? now + REST_FACTOR * cost_ms : 0;
    } else {
        say("%s; lines count as %s until it is back", seen_last_error(),
            guess_name(target->settings->on_error));
        self->active = true;
        self->last_told_ms = now;
    }
    if (!partial) {
        probe_start(&self->probe, target->address, &target->options);
    }
}

bool guesser_store_is_down(guesser *self) {
    return self->active && (probe_is_running(&self->probe) || clock_ms() < self->next_try_ms);
}

void guesser_fill_in(guesser *self, seen_answer guess, batch *lines) {
    for (size_t i = 0; i < lines->count; i++) {
        if (is_unanswered(lines->answers[i])) {
            lines->answers[i] = guess;
            self->count++;
        }
    }
    if (self->active && clock_ms() - self->last_told_ms >= REMINDER_MS) {
        say("the store is still unavailable; %s guessed so far",
            format_counted(self->count, "line").text);
        self->last_told_ms = clock_ms();
    }
}

void guesser_report(const guesser *self, seen_answer guess) {
    if (self->count > 0) {
        say("guessed %s to be %s while the store was unavailable; guesses may not be recorded",
            format_counted(self->count, "line").text, guess_name(guess));
    }
}
