/* This file guesses answers during an outage, and probes for its end, as guess.h describes. */
#include "pipeline/guess.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/message.h"
#include "base/signals.h"

enum {
    PROBE_PAUSE_MS = 100,
    REMINDER_MS = 60000,
    /* After a time-out the store is skipped for this many times as long as the call took, so that
     * time-outs take at most a fifth of the time. */
    SKIP_FACTOR = 4
};

/* ---- The probe ---- */

/* Opens the filter anew, and reads the header of every shard. */
static seen_status reach_every_shard(const store_probe *probe) {
    seen_filter *filter = NULL;
    seen_status status = seen_open(probe->address, &probe->options, &filter);
    if (status == SEEN_OK) {
        seen_info info = {.size = sizeof info};
        status = seen_inspect(filter, SEEN_DETAIL_COUNTS, &info, NULL, NULL);
    }
    seen_close(filter);
    return status;
}

/* This is the probe's thread. It ends once the store gives any answer, even a refusal. */
static void *probe_until_answered(void *probe) {
    while (UNSUSPENDED(reach_every_shard(probe)) == SEEN_ERR_UNAVAILABLE) {
        clock_pause(PROBE_PAUSE_MS);
    }
    return NULL;
}

static void start_probe(store_probe *probe, const cli_filter *target) {
    probe->address = target->address;
    probe->options = target->options;
    probe->options.flags &= ~(uint32_t)SEEN_CREATE;
    probe->is_running = signals_start_thread(&probe->thread, probe_until_answered, probe);
}

static bool is_still_running(store_probe *probe) {
    if (probe->is_running && pthread_tryjoin_np(probe->thread, NULL) == 0) {
        probe->is_running = false;
    }
    return probe->is_running;
}

void guesser_exit_if_probing(guesser *self, exit_status status) {
    if (is_still_running(&self->probe)) {
        pthread_detach(self->probe.thread);
        _exit((int)status); /* exit() would shut OpenSSL down while the thread uses it */
    }
}

/* ---- Guessing ---- */

static const char *guess_name(seen_answer guess) {
    return guess == SEEN_NEW ? "new" : "seen";
}

void guesser_record_outage(guesser *self, const cli_filter *target, uint64_t cost_ms) {
    uint64_t now = clock_ms();
    bool has_several_masters = target->place_info.masters > 1;
    if (self->is_guessing) {
        /* A call can keep failing although the probe gets through, as when replicas are missing. In
         * a Cluster, a call that fails quickly has only skipped the master that is down. */
        bool should_pause = !has_several_masters || cost_ms >= target->place_info.timeout_ms / 2;
        self->next_call_ms = should_pause ? now + SKIP_FACTOR * cost_ms : 0;
    } else {
        say("%s; lines count as %s until it is back", seen_last_error(),
            guess_name(target->settings->on_error));
        self->is_guessing = true;
        self->last_message_ms = now;
    }
    if (!has_several_masters) {
        start_probe(&self->probe, target);
    }
}

bool guesser_should_skip_store(guesser *self) {
    return self->is_guessing && (is_still_running(&self->probe) || clock_ms() < self->next_call_ms);
}

void guesser_fill_in(guesser *self, seen_answer guess, batch *lines) {
    for (size_t i = 0; i < lines->count; i++) {
        if (is_unanswered(lines->answers[i])) {
            lines->answers[i] = guess;
            self->guessed_lines++;
        }
    }
    if (self->is_guessing && clock_ms() - self->last_message_ms >= REMINDER_MS) {
        say("the store is still unavailable; %s guessed so far",
            format_counted(self->guessed_lines, "line").text);
        self->last_message_ms = clock_ms();
    }
}

void guesser_report(const guesser *self, seen_answer guess) {
    if (self->guessed_lines > 0) {
        say("guessed %s to be %s while the store was unavailable; guesses may not be recorded",
            format_counted(self->guessed_lines, "line").text, guess_name(guess));
    }
}
