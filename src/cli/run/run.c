/* run: claim a line, run its job, and record it only on success.
 *
 * One thread does all of it. A check weeds the seen lines out of each batch, and the rest are
 * claimed as slots come free. Whenever it waits, for input or for a slot, it tends the claims.
 * With --queue the taker feeds the claims instead, and nothing is read. */
#include "run/run.h"

#include <string.h>

#include "base/signals.h"
#include "base/units.h"
#include "input/reader.h"
#include "pipeline/recovery.h"
#include "run/claims.h"
#include "run/taker.h"

enum {
    STALE_AFTER = 32, /* claims that found their line seen, before the batch is checked again */
    SETTLING_MS = STOP_GRACE_MS + 1000 /* by when, after a signal, the last job has been stopped */
};

typedef struct runner {
    const settings *settings;
    claims claims;
    reader reader;
    rejects rejects;
    batch input;
    batch lines;      /* a view of the input, or of a part of the backlog */
    size_t next;      /* the first row that is not yet dealt with */
    size_t claiming;  /* rows before that one, listed in the claims, whose claim is under way */
    size_t drained;   /* the lines of the backlog that have been taken into `lines` */
    size_t journaled; /* where in the text of `lines` the JOURNAL_UNSENT section starts */
    bool recovered;   /* lines of a run that was killed */
} runner;

static bool is_cut_short(const runner *self) {
    return claims_cut_short(&self->claims);
}

static void await_fewer_jobs(runner *self, size_t limit) {
    claims_tend(&self->claims);
    while (self->claims.busy >= limit && !is_cut_short(self)) {
        refusals_forget(&self->claims.refused);
        claims_wait(&self->claims, -1, UINT64_MAX);
        claims_tend(&self->claims);
    }
}

static void check_rest(runner *self) {
    batch rest = {.keys = self->lines.keys + self->next,
                  .answers = self->lines.answers + self->next,
                  .count = self->lines.count - self->next};
    claims_check(&self->claims, &rest);
}

static const char *why_no_argument(const runner *self, row line) {
    seen_item text = without_line_end(self->lines.text + line.offset, line.size);
    if (text.size > MAX_ARGUMENT_SIZE) {
        return "the line is too long for an argument, which holds less than 128 KiB";
    }
    return memchr(text.data, '\0', text.size) != NULL ? LINE_HOLDS_NUL : NULL;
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
                   refusals_include(&self->claims.refused, &self->lines.keys[self->next])) {
            self->claims.counts.skipped++;
        } else {
            return true;
        }
    }
    return false;
}

/* Returns how many of the lines turned out to be seen. */
static size_t fill_slots(runner *self) {
    size_t room = self->settings->jobs - self->claims.busy;
    while (self->claiming < room && find_candidate(self)) {
        self->claims.subjects[self->claiming++] = self->next++;
    }
    size_t seen = claims_take(&self->claims, &self->lines, self->claiming);
    self->claiming = 0;
    return seen;
}

static void journal_input(runner *self) {
    self->journaled = self->lines.rows[0].offset;
    const char *start = self->lines.text + self->journaled;
    seen_item rest = reader_leftover(&self->reader, &self->input);
    journal_write_text(&self->claims.journal, JOURNAL_UNSENT, start,
                       (size_t)((const char *)rest.data + rest.size - start));
}

/* The rows before `next` have been skipped, or are in the journal as claims. */
static void advance_journal(runner *self) {
    if (self->next > 0 && self->drained == 0 && !is_cut_short(self)) {
        row last = self->lines.rows[self->next - 1];
        journal_drop(&self->claims.journal, JOURNAL_UNSENT,
                     last.offset + last.size - self->journaled);
        self->journaled = last.offset + last.size;
    }
}

static void work_through_batch(runner *self) {
    check_rest(self);
    reject_invalid_lines(&self->rejects, &self->lines, self->claims.asker.target.info.type);
    size_t stale = 0;
    while (!is_cut_short(self) && find_candidate(self)) {
        advance_journal(self);
        await_fewer_jobs(self, self->settings->jobs);
        stale += is_cut_short(self) ? 0 : fill_slots(self);
        if (stale >= STALE_AFTER) {
            check_rest(self);
            stale = 0;
        }
    }
    advance_journal(self);
    refusals_forget(&self->claims.refused);
}

/* Once the outage is over, runs the lines that it put off. If another outage comes meanwhile, they
 * wait for it where they are. */
static void drain_backlog(runner *self) {
    claims *held = &self->claims;
    const batch *postponed = &held->backlog.lines;
    if (postponed->count == 0 || held->asker.target.outage.ongoing) {
        return;
    }
    held->puts_off = false;
    while (self->drained < postponed->count && !is_cut_short(self)) {
        self->lines = batch_part(postponed, self->drained, SMALL_BATCH_LINES);
        self->drained += self->lines.count;
        self->next = 0;
        work_through_batch(self);
    }
    if (!is_cut_short(self)) {
        backlog_clear(&held->backlog);
        self->drained = 0;
        held->puts_off = true;
    }
}

static void await_backlog(runner *self) {
    for (drain_backlog(self); self->claims.backlog.lines.count > 0 && !is_cut_short(self);) {
        claims_wait(&self->claims, -1, UINT64_MAX);
        claims_tend(&self->claims);
        drain_backlog(self);
    }
}

static bool await_input(void *context, int fd) {
    runner *self = context;
    for (bool ready = false; !ready && !is_cut_short(self);) {
        drain_backlog(self);
        ready = !is_cut_short(self) && claims_wait(&self->claims, fd, UINT64_MAX);
        claims_tend(&self->claims);
    }
    return !is_cut_short(self);
}

/* 0 unless the input is a table of several columns. */
static char delimiter_of_rows(const runner *self) {
    dialect form = self->reader.table.layout.form;
    if (self->settings->fields.count == 0 || form.delimiter == form.line_end) {
        return 0;
    }
    return form.delimiter;
}

static void work_through_input(runner *self) {
    while (!is_cut_short(self) && reader_next(&self->reader, &self->input)) {
        self->lines = self->input;
        self->next = 0;
        self->claims.delimiter = delimiter_of_rows(self);
        journal_input(self);
        work_through_batch(self);
        if (backlog_is_crowded(&self->claims.backlog)) { /* the next batch might not fit */
            await_backlog(self);
        }
    }
    await_backlog(self);
}

static void set_row_aside(runner *self, size_t index) {
    row line = self->lines.rows[index];
    claims_set_aside(&self->claims, self->lines.text + line.offset, line.size);
}

static void sum_up(const runner *self) {
    const run_counts *counts = &self->claims.counts;
    const struct {
        uint64_t count;
        const char *before, *after;
    } parts[] = {{counts->done, "", " done"},
                 {counts->failed, ", ", " failed"},
                 {counts->skipped, ", ", " skipped"},
                 {self->rejects.count, ", ", " rejected"},
                 {counts->unfinished, ", ", " unfinished"},
                 {counts->timed_out, "; ", " ran out of time"},
                 {counts->given_up, "; ", " given up"}};
    message text = {{0}};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        if (i < 3 || parts[i].count > 0) {
            text = message_of("%s%s%s%s", text.text, parts[i].before,
                              format_count(parts[i].count).text, parts[i].after);
        }
    }
    say("%s", text.text);
    cli_filter_sum_up_fallback(&self->claims.asker.target, counts->skipped, "skipped");
}

static void set_input_aside(runner *self, bool answered) {
    for (size_t i = 0; i < self->claiming; i++) {
        set_row_aside(self, self->claims.subjects[i]);
    }
    while (answered ? find_candidate(self) : self->next < self->lines.count) {
        set_row_aside(self, self->next++);
    }
    const batch *postponed = &self->claims.backlog.lines;
    for (size_t i = self->drained; i < postponed->count; i++) {
        row line = postponed->rows[i];
        claims_set_aside(&self->claims, postponed->text + line.offset, line.size);
    }
    seen_item rest = reader_leftover(&self->reader, &self->input);
    claims_set_aside(&self->claims, rest.data, rest.size);
}

/* Saves the lines in hand, and says all that remains to be said. `answered` is whether the answers
 * of the batch may be read. */
static void wind_up(runner *self, bool answered) {
    jobs_end(&self->claims.jobs, is_cut_short(self));
    if (!self->settings->queue) {
        set_input_aside(self, answered);
    }
    rescue_close(&self->claims.unrecorded);
    rescue_close(&self->claims.unfinished);
    journal_close(&self->claims.journal);
    rejects_report(&self->rejects);
    guesser_report(&self->claims.asker.guesser, self->settings->on_error);
    if (!self->settings->quiet || self->settings->stats) {
        sum_up(self);
    }
}

/* After a signal, with the main thread stuck inside the library. */
static void abandon(void *context) {
    runner *self = context;
    say("the store does not answer, so the leases are left to run out");
    claims_write_off(&self->claims);
    wind_up(self, false);
}

static exit_status outcome(const runner *self) {
    if (signals_stop() != 0) {
        signals_die(signals_stop());
    }
    if (is_cut_short(self) || self->reader.failed) {
        return EXIT_FAILED;
    }
    const claims *held = &self->claims;
    bool flawed = held->counts.failed > 0 || held->counts.unrecorded > 0 || held->filter_was_full ||
                  held->asker.guesser.count > 0 || self->rejects.count > 0 || self->recovered ||
                  cli_filter_is_flawed(&held->asker.target);
    return flawed ? EXIT_IMPERFECT : EXIT_DONE;
}

static exit_status prepare(runner *self) {
    const settings *given = self->settings;
    supervisor_terms terms = {.form = {given->operands + 1, given->operand_count - 1, given->split,
                                       given->delimiter, given->quote},
                              .slots = given->jobs,
                              .time_limit_ms = given->job_timeout_ms};
    exit_status result =
        given->queue ? EXIT_DONE : source_init(&self->reader.input.files, NULL, 0, true);
    if (result != EXIT_DONE) {
        return result;
    }
    if (!claims_init(&self->claims, given) || !rescue_can_save(given) ||
        !jobs_begin(&self->claims.jobs, &terms) ||
        !batch_init(&self->input, batch_policy_for(false, false, given->memory))) {
        return EXIT_FAILED;
    }
    self->claims.unrecorded.heading = self->claims.unfinished.heading = &self->reader.table.heading;
    self->reader.input.files.await = await_input;
    self->reader.input.files.await_context = self;
    self->claims.input_is_lasting = given->queue || self->reader.input.files.regular;
    self->claims.asker.abandon = abandon;
    self->claims.asker.context = self;
    cli_filter *target = &self->claims.asker.target;
    target->postpones =
        given->queue ? given->retry_for_ms > 0 : backlog_suits(given, &self->reader.input.files);
    result = asker_start(&self->claims.asker);
    self->claims.puts_off = given->queue || (target->postpones && target->place_info.masters > 1);
    return result;
}

static exit_status work(runner *self) {
    if (!signals_watch()) {
        return EXIT_FAILED;
    }
    const cli_filter *target = &self->claims.asker.target;
    if (!self->settings->queue && !cli_filter_place_is(target, SEEN_PLACE_MEMORY)) {
        self->recovered = recover_journals(target);
        if (!self->claims.input_is_lasting) {
            self->claims.journal = journal_for(target, &self->reader.table.heading);
        }
    }
    if (self->settings->queue) {
        take_from_queue(&self->claims);
    } else {
        work_through_input(self);
    }
    await_fewer_jobs(self, 1);
    self->claims.asker.more_grace_ms = SETTLING_MS;
    claims_stop_all(&self->claims);
    wind_up(self, true);
    return outcome(self);
}

exit_status run_jobs(const settings *given) {
    runner self = {.settings = given,
                   .reader = reader_for(given, &self.claims.asker.target.info, &self.rejects)};
    exit_status result = prepare(&self);
    if (result == EXIT_DONE) {
        result = work(&self);
    }
    jobs_end(&self.claims.jobs, true);
    probe_exit_if_running(&self.claims.asker.guesser.probe, (int)result);
    cli_filter_close(&self.claims.asker.target);
    reader_close(&self.reader);
    batch_free(&self.input);
    claims_free(&self.claims);
    return result;
}
