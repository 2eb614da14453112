/* run: claim a line, run its job, and record it only on success.
 *
 * One thread does all of it. A check weeds the seen lines out of each batch, and the rest are
 * claimed as slots come free. Whenever it waits, for input or for a slot, it tends the ledger. */
#include <string.h>

#include "args/options.h"
#include "base/signals.h"
#include "base/units.h"
#include "commands/commands.h"
#include "input/reader.h"
#include "run/ledger.h"

enum {
    STALE_AFTER = 32, /* claims that found their line seen, before the batch is checked again */
    SETTLING_MS = STOP_GRACE_MS + 1000 /* by when, after a signal, the last job has been stopped */
};

typedef struct runner {
    const settings *settings;
    ledger ledger;
    reader reader;
    rejects rejects;
    batch lines;
    size_t next;     /* the first row that is not yet dealt with */
    size_t claiming; /* rows before that one, listed in the ledger, whose claim is under way */
} runner;

static bool is_cut_short(const runner *self) {
    return self->ledger.store_failed || self->ledger.cannot_go_on || signals_stop() != 0;
}

static bool await_input(void *context, int fd) {
    runner *self = context;
    for (bool ready = false; !ready && !is_cut_short(self);) {
        ready = ledger_wait(&self->ledger, fd);
        ledger_tend(&self->ledger);
    }
    return !is_cut_short(self);
}

static void await_fewer_jobs(runner *self, size_t limit) {
    ledger_tend(&self->ledger);
    while (self->ledger.busy >= limit && !is_cut_short(self)) {
        refusals_forget(&self->ledger.refused);
        ledger_wait(&self->ledger, -1);
        ledger_tend(&self->ledger);
    }
}

static void check_rest(runner *self) {
    batch rest = {.keys = self->lines.keys + self->next,
                  .answers = self->lines.answers + self->next,
                  .count = self->lines.count - self->next};
    ledger_check(&self->ledger, &rest);
}

static const char *why_no_argument(const runner *self, row line) {
    seen_item text = without_line_end(self->lines.text + line.offset, line.size);
    if (text.size > MAX_ARGUMENT_SIZE) {
        return "the line is too long for an argument, which holds less than 128 KiB";
    }
    return memchr(text.data, '\0', text.size) != NULL
               ? "the line holds a NUL, which no argument can"
               : NULL;
}

/* Steps past the lines that need no job. False at the end of the batch. */
static bool find_candidate(runner *self) {
    for (; self->next < self->lines.count; self->next++) {
        seen_answer answer = self->lines.answers[self->next];
        if (answer == SEEN_INVALID) {
            continue;
        }
        const char *fault = why_no_argument(self, self->lines.rows[self->next]);
        if (fault != NULL) {
            reject_row(&self->rejects, &self->lines, self->next, fault);
        } else if (answer == SEEN_OLD ||
                   refusals_include(&self->ledger.refused, &self->lines.keys[self->next])) {
            self->ledger.counts.skipped++;
        } else {
            return true;
        }
    }
    return false;
}

/* Returns how many of the lines turned out to be seen. */
static size_t fill_slots(runner *self) {
    size_t room = self->settings->jobs - self->ledger.busy;
    while (self->claiming < room && find_candidate(self)) {
        self->ledger.subjects[self->claiming++] = self->next++;
    }
    size_t seen = ledger_claim(&self->ledger, &self->lines, self->claiming);
    self->claiming = 0;
    return seen;
}

static void work_through_batch(runner *self) {
    check_rest(self);
    reject_invalid_lines(&self->rejects, &self->lines, self->ledger.asker.store.info.type);
    size_t stale = 0;
    while (!is_cut_short(self) && find_candidate(self)) {
        await_fewer_jobs(self, self->settings->jobs);
        stale += is_cut_short(self) ? 0 : fill_slots(self);
        if (stale >= STALE_AFTER) {
            check_rest(self);
            stale = 0;
        }
    }
    refusals_forget(&self->ledger.refused);
}

static void set_row_aside(runner *self, size_t index) {
    row line = self->lines.rows[index];
    ledger_set_aside(&self->ledger, self->lines.text + line.offset, line.size);
}

static void sum_up(const runner *self) {
    const run_counts *counts = &self->ledger.counts;
    const struct {
        uint64_t count;
        const char *before, *after;
    } parts[] = {{counts->done, "", " done"},
                 {counts->failed, ", ", " failed"},
                 {counts->skipped, ", ", " skipped"},
                 {self->rejects.count, ", ", " rejected"},
                 {counts->unfinished, ", ", " unfinished"},
                 {counts->timed_out, "; ", " ran out of time"}};
    phrase text = {{0}};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        if (i < 3 || parts[i].count > 0) {
            text = phrase_of("%s%s%s%s", text.text, parts[i].before,
                             format_count(parts[i].count).text, parts[i].after);
        }
    }
    say("%s", text.text);
}

/* Saves the lines in hand, and says all that remains to be said. `answered` is whether the answers
 * of the batch may be read. */
static void wind_up(runner *self, bool answered) {
    crew_dismiss(&self->ledger.crew, is_cut_short(self));
    for (size_t i = 0; i < self->claiming; i++) {
        set_row_aside(self, self->ledger.subjects[i]);
    }
    while (answered ? find_candidate(self) : self->next < self->lines.count) {
        set_row_aside(self, self->next++);
    }
    seen_item rest = reader_leftover(&self->reader, &self->lines);
    ledger_set_aside(&self->ledger, rest.data, rest.size);
    rescue_close(&self->ledger.unrecorded);
    rescue_close(&self->ledger.unfinished);
    rejects_report(&self->rejects);
    guesser_report(&self->ledger.asker.guesser, self->settings->on_error);
    if (!self->settings->quiet || self->settings->stats) {
        sum_up(self);
    }
}

/* After a signal, with the main thread stuck inside the library. */
static void abandon(void *context) {
    runner *self = context;
    say("the store does not answer, so the leases are left to run out");
    ledger_write_off(&self->ledger);
    wind_up(self, false);
}

static exit_status outcome(const runner *self) {
    if (signals_stop() != 0) {
        signals_die(signals_stop());
    }
    if (is_cut_short(self) || self->reader.failed) {
        return EXIT_FAILED;
    }
    const ledger *books = &self->ledger;
    bool flawed = books->counts.failed > 0 || books->counts.unrecorded > 0 ||
                  books->asker.guesser.count > 0 || self->rejects.count > 0;
    return flawed ? EXIT_IMPERFECT : EXIT_DONE;
}

static exit_status prepare(runner *self) {
    const settings *given = self->settings;
    foreman_terms terms = {.form = {given->operands + 1, given->operand_count - 1},
                           .slots = given->jobs,
                           .time_limit_ms = given->job_timeout_ms};
    exit_status result = source_init(&self->reader.input, NULL, 0, true);
    if (result != EXIT_DONE) {
        return result;
    }
    if (!ledger_init(&self->ledger, given) || !rescue_can_save(given) ||
        !crew_hire(&self->ledger.crew, &terms) ||
        !batch_init(&self->lines, batch_policy_for(false, false, given->memory))) {
        return EXIT_FAILED;
    }
    self->ledger.unrecorded.heading = self->ledger.unfinished.heading = &self->reader.table.heading;
    self->reader.input.await = await_input;
    self->reader.input.await_context = self;
    self->ledger.input_is_lasting = self->reader.input.regular;
    self->ledger.asker.abandon = abandon;
    self->ledger.asker.context = self;
    return asker_start(&self->ledger.asker);
}

static exit_status work(runner *self) {
    if (!signals_watch()) {
        return EXIT_FAILED;
    }
    while (!is_cut_short(self) && reader_next(&self->reader, &self->lines)) {
        self->next = 0;
        work_through_batch(self);
    }
    await_fewer_jobs(self, 1);
    self->ledger.asker.more_grace_ms = SETTLING_MS;
    ledger_stop_all(&self->ledger);
    wind_up(self, true);
    return outcome(self);
}

static exit_status run_jobs(const settings *given) {
    runner self = {.settings = given,
                   .reader = reader_for(given, &self.ledger.asker.store.info, &self.rejects)};
    exit_status result = prepare(&self);
    if (result == EXIT_DONE) {
        result = work(&self);
    }
    crew_dismiss(&self.ledger.crew, true);
    probe_exit_if_running(&self.ledger.asker.guesser.probe, (int)result);
    store_close(&self.ledger.asker.store);
    reader_close(&self.reader);
    batch_free(&self.lines);
    ledger_free(&self.ledger);
    return result;
}

const command run_command = {
    .name = "run",
    .operands = "ADDRESS -- COMMAND [ARGUMENT...]",
    .min_operands = 2,
    .max_operands = SIZE_MAX,
    .ends_with_command = true,
    .option_groups = OPTIONS_FOR_ASKING | OPTIONS_CREATE | OPTIONS_REPLICAS | OPTIONS_LEASE |
                     OPTIONS_COOLDOWN | OPTIONS_RUN,
    .run = run_jobs,
    .summary = "run a command for each unseen line, and record it on success",
    .description =
        "Claims each unseen line of standard input, runs COMMAND for it, and records it\n"
        "on exit status 0. After a failure and --cooldown, its next sighting tries again.\n"
        "{} stands for the line, which is otherwise the last argument. No shell reads it.\n",
    .examples = "  dht-sniffer | seen run 'redis://host#crawl' -j 50 -- fetch-metadata {}\n"
                "  seen run pages.seen --job-timeout 30s --cooldown 1h -- wget -q -- {} < urls\n",
};
