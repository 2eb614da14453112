#include "pipeline/pipeline.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/signals.h"
#include "input/reader.h"
#include "pipeline/asker.h"
#include "pipeline/backlog.h"
#include "pipeline/batch_journal.h"
#include "pipeline/idle.h"
#include "pipeline/output.h"
#include "pipeline/progress.h"
#include "pipeline/recovery.h"

enum {
    NEW_LINES_CAPACITY = 2 * READ_SIZE
};

typedef struct pipeline {
    const settings *settings;
    const line_action *action;
    reader reader;
    batch lines;
    batch asked;    /* the part of `lines` that was last put to the filter */
    size_t unasked; /* the first row after that part */
    journal journal;
    batch_journal in_hand;
    backlog backlog;
    uint64_t retry_at_ms; /* of the backlog */
    asker asker;
    output output;
    char *new_lines; /* those of a small batch, joined; NULL until it is needed */
    size_t new_size;
    rejects rejects;
    progress progress;
    rescue undelivered;
    rescue unanswered;
    rescue skipped;
    answer_set answers_met;
    bool leaves_mark; /* it records, in a filter that outlasts it */
    bool store_failed;
    bool recovered; /* lines of a run that was killed */
} pipeline;

static bool prints_once(const pipeline *self) {
    return self->leaves_mark && action_prints_once(self->action);
}

static bool is_cut_short(const pipeline *self) {
    return self->store_failed || self->output.error != 0 || signals_stop() != 0;
}

/* Lines that were read but never put to the filter. A file still has them, and a pipe does not. A
 * reader that has gone wants no more of them, and a check that was interrupted loses nothing. */
static bool must_save_unasked(const pipeline *self) {
    return !self->reader.input.files.regular &&
           (self->store_failed || (self->action->records && is_cut_short(self) &&
                                   (self->output.error != EPIPE || signals_stop() != 0)));
}

/* Lines that are surely not recorded are kept apart from those that may be: each kind has its own
 * remedy. */
static rescue *rescue_of_skipped(pipeline *self) {
    return self->action->records && !self->action->leases ? &self->skipped : &self->unanswered;
}

static void print_heading(pipeline *self) {
    if (self->action->prints != 0) {
        output_heading(&self->output);
    }
}

static void say_where_it_stopped(const pipeline *self) {
    const stream *input = &self->reader.input;
    bool more = self->reader.end > self->reader.start || stream_has_more(input);
    if (self->leaves_mark && input->files.regular && more && self->reader.next.file != NULL) {
        say("stopped before %s:%" PRIu64 "; the input from there on is %s", self->reader.next.file,
            self->reader.next.line,
            self->action->leases || self->action->queues ? "untouched" : "not recorded");
    }
}

static void put_unasked_aside(pipeline *self) {
    batch rest = batch_part(&self->lines, MIN(self->unasked, self->lines.count), SIZE_MAX);
    if (must_save_unasked(self)) {
        seen_item leftover = reader_leftover(&self->reader, &self->lines);
        batch_each_run(&rest, ANY_ANSWER, rescue_save, rescue_of_skipped(self));
        rescue_save(rescue_of_skipped(self), leftover.data, leftover.size);
    } else if (rest.count > 0) {
        reader_take_back(&self->reader, &rest);
    }
}

/* Counts the answers, and returns the set of them. */
static answer_set count_answers(pipeline *self, const batch *lines, answer_set ignored) {
    answer_set present = progress_count(&self->progress, lines) & ~ignored;
    self->answers_met |= present;
    return present;
}

/* Reports the lines that were refused, and saves those that got no answer. */
static void set_failures_aside(pipeline *self, const batch *lines, answer_set present) {
    if ((present & ANSWER_BIT(SEEN_INVALID)) != 0) {
        reject_invalid_lines(&self->rejects, lines, self->asker.target.info.type);
    }
    if ((present & UNANSWERED) != 0) {
        batch_each_run(lines, ANSWER_BIT(SEEN_UNKNOWN), rescue_save, &self->unanswered);
        batch_each_run(lines, ANSWER_BIT(SEEN_SKIPPED), rescue_save, rescue_of_skipped(self));
    }
    if (!is_cut_short(self) && !self->asker.guesser.active) { /* once for a whole outage */
        rescue_report(&self->unanswered);
        rescue_report(&self->skipped);
    }
}

static void settle_backlog(pipeline *self) {
    const batch *lines = &self->backlog.lines;
    set_failures_aside(self, lines, count_answers(self, lines, 0));
}

/* Saves what is still in hand, and says all that remains to be said. */
static void wind_up(pipeline *self) {
    output_finish(&self->output);
    int error = self->output.error;
    if (error != 0 && error != EINTR && (error != EPIPE || self->leaves_mark)) {
        say("cannot write to standard output: %s", strerror(error));
    }
    if (self->backlog.lines.count > 0) {
        settle_backlog(self);
    }
    put_unasked_aside(self);
    rescue_close(&self->undelivered);
    rescue_close(&self->unanswered);
    rescue_close(&self->skipped);
    journal_close(&self->journal);
    if (is_cut_short(self)) {
        say_where_it_stopped(self);
    }
    rejects_report(&self->rejects);
    guesser_report(&self->asker.guesser, self->settings->on_error);
    progress_finish(&self->progress, self->action->sum_up, self->rejects.count);
    if (self->progress.sums_up) {
        cli_filter_sum_up_fallback(&self->asker.target, self->progress.answers.old, "seen before");
    }
}

/* The main thread is still inside the library, so the answers are not ours to read. */
static void abandon_batch(void *context) {
    pipeline *self = context;
    if (self->action->records) {
        batch_each_run(&self->asked, ANY_ANSWER, rescue_save, &self->unanswered);
    }
    batch *postponed = &self->backlog.lines;
    for (size_t i = 0; i < postponed->count; i++) {
        postponed->answers[i] =
            is_unanswered(postponed->answers[i]) ? SEEN_UNKNOWN : postponed->answers[i];
    }
    wind_up(self);
}

static void append_new_lines(void *context, const char *text, size_t size) {
    pipeline *self = context;
    memcpy(self->new_lines + self->new_size, text, size);
    self->new_size += size;
}

/* A worker spends most of its time waiting for a slow reader, so that is when it is likely to be
 * killed. The journal should then name only the new lines. Returns false if it has printed none. */
static bool print_new_lines_apart(pipeline *self) {
    const batch *lines = &self->asked;
    row last = lines->rows[lines->count - 1];
    if (last.offset + last.size - lines->rows[0].offset > NEW_LINES_CAPACITY ||
        (self->new_lines == NULL && (self->new_lines = malloc(NEW_LINES_CAPACITY)) == NULL)) {
        return false;
    }
    self->new_size = 0;
    batch_each_run(lines, self->action->prints, append_new_lines, self);
    self->output.advances_journal =
        journal_write_text(&self->journal, JOURNAL_SENT, self->new_lines, self->new_size);
    output_put(&self->output, self->new_lines, self->new_size);
    output_flush(&self->output);
    return true;
}

/* Lines that are saved stay in the journal until a message has named their file. */
static void print_lines(pipeline *self, answer_set present) {
    bool prints_all = (present & ~self->action->prints) == 0;
    if (!prints_all && prints_once(self) && self->output.has_reader &&
        (present & UNANSWERED) == 0 && print_new_lines_apart(self)) {
        return;
    }
    self->output.advances_journal = prints_all;
    for (size_t first = 0; first < self->asked.count; first += SMALL_BATCH_LINES) {
        batch part = batch_part(&self->asked, first, SMALL_BATCH_LINES);
        batch_each_run(&part, self->action->prints, output_put, &self->output);
        output_flush(&self->output);
        if (!prints_all && self->output.error == 0 && (present & UNANSWERED) == 0) {
            batch_journal_advance(&self->in_hand, &part);
        }
    }
}

static void retry_backlog(pipeline *self, bool until_answered) {
    if (self->backlog.lines.count == 0 || is_cut_short(self)) {
        return;
    }
    self->store_failed = !asker_retry(&self->asker, &self->backlog.lines, until_answered);
    self->retry_at_ms = clock_ms() + RECHECK_MS;
    if (!is_cut_short(self) && !self->asker.target.outage.ongoing) {
        settle_backlog(self);
        backlog_clear(&self->backlog);
    }
}

/* Returns whether the unanswered lines have gone to the backlog. With a full backlog, it waits. */
static bool ask_or_postpone(pipeline *self, batch *lines) {
    asker *link = &self->asker;
    if (!link->target.postpones || link->target.place_info.masters <= 1) {
        self->store_failed = !asker_ask(link, lines);
        return false;
    }
    link->faltered = false;
    self->store_failed = !asker_try(link, lines);
    if (!link->faltered && self->backlog.lines.count == 0) {
        outage_end(&link->target.outage);
    }
    if (!link->faltered || self->store_failed) {
        return false;
    }
    if (backlog_add(&self->backlog, lines)) {
        return true;
    }
    retry_backlog(self, true);
    self->store_failed =
        self->store_failed || (!is_cut_short(self) && !asker_retry(link, lines, true));
    return false;
}

static void put_part_through(pipeline *self) {
    batch *lines = &self->asked;
    answer_set present = count_answers(self, lines, ask_or_postpone(self, lines) ? UNANSWERED : 0);
    print_heading(self);
    if ((present & self->action->prints) != 0) {
        print_lines(self, present);
    }
    set_failures_aside(self, lines, present);
    lines->count = 0;
    if (!is_cut_short(self)) {
        batch_journal_finish(&self->in_hand);
    }
    cli_filter_refresh(&self->asker.target);
    progress_draw(&self->progress, &self->reader.input.files);
}

/* A large batch for which the journal has no room is sent in small parts, which may fit. */
static void put_batch_through(pipeline *self) {
    bool in_parts = signals_stop() == 0 && !batch_journal_send(&self->in_hand) && prints_once(self);
    for (self->unasked = 0; self->unasked < self->lines.count && !is_cut_short(self);) {
        self->asked =
            batch_part(&self->lines, self->unasked, in_parts ? SMALL_BATCH_LINES : SIZE_MAX);
        self->unasked += self->asked.count;
        if (in_parts) {
            batch_journal_keep(&self->in_hand, &self->asked, ANY_ANSWER);
        }
        put_part_through(self);
    }
}

/* The backlog must be tried again even if no more input comes. */
static void await_input(pipeline *self, int fd) {
    for (bool ready = false; !ready && self->backlog.lines.count > 0 && !is_cut_short(self);) {
        struct pollfd input = {.fd = fd, .events = POLLIN};
        ready = poll(&input, 1, clock_wait_until(self->retry_at_ms)) > 0;
        if (clock_ms() >= self->retry_at_ms) {
            retry_backlog(self, false);
        }
    }
}

/* Runs before each read from a pipe. A large batch is gathered over many reads. */
static bool before_read(void *context, int fd) {
    pipeline *self = context;
    idle_end();
    if (self->lines.count > 0) {
        batch_journal_gather(&self->in_hand);
        return true;
    }
    await_input(self, fd);
    idle_begin(output_trim, &self->output);
    return !is_cut_short(self);
}

static bool read_batch(pipeline *self) {
    bool has_lines = reader_next(&self->reader, &self->lines);
    idle_end();
    return has_lines;
}

static void put_input_through(pipeline *self) {
    source *files = &self->reader.input.files;
    if (!files->regular) {
        files->await = before_read;
        files->await_context = self;
    }
    while (!is_cut_short(self) && read_batch(self)) {
        put_batch_through(self);
    }
    retry_backlog(self, true);
}

static exit_status outcome(const pipeline *self) {
    if (signals_stop() != 0) {
        signals_die(signals_stop());
    }
    if (self->output.error == EPIPE && !self->action->records) {
        signals_die(SIGPIPE); /* quietly, as grep does */
    }
    if (is_cut_short(self) || self->reader.failed) {
        return EXIT_FAILED;
    }
    if (self->rejects.count > 0 || self->asker.guesser.count > 0 || self->recovered ||
        cli_filter_is_flawed(&self->asker.target) || (self->answers_met & UNANSWERED) != 0) {
        return EXIT_IMPERFECT;
    }
    bool found = self->action->seeks == 0 || (self->answers_met & self->action->seeks) != 0;
    return found ? EXIT_DONE : EXIT_NONE_SELECTED;
}

/* Large batches pay only where whole shards travel. */
static bool make_batch(pipeline *self) {
    const cli_filter *target = &self->asker.target;
    bool exposed = prints_once(self) && self->output.has_reader && !self->settings->bulk;
    bool remote = cli_filter_place_is(target, SEEN_PLACE_REDIS) &&
                  !cli_filter_is_mirrored(target) && !self->action->queues;
    batch_free(&self->lines);
    self->lines = (batch){0};
    return batch_init(&self->lines, batch_policy_for(remote, exposed, self->settings->memory));
}

/* All that can fail before the filter is touched. */
static exit_status prepare(pipeline *self) {
    const settings *given = self->settings;
    exit_status result = source_init(&self->reader.input.files, given->operands + 1,
                                     given->operand_count - 1, self->action->prints != 0);
    if (result != EXIT_DONE) {
        return result;
    }
    if (!rescue_can_save(given)) {
        return EXIT_FAILED;
    }
    /* Lines are printed in input order, so only a command that prints none can let some overtake.
     */
    self->asker.target.postpones = self->action->records && self->action->prints == 0 &&
                                   backlog_suits(given, &self->reader.input.files);
    seen_status status = cli_filter_connect(&self->asker.target);
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    self->leaves_mark =
        self->action->records && !cli_filter_place_is(&self->asker.target, SEEN_PLACE_MEMORY);
    rescue *undelivered = prints_once(self) ? &self->undelivered : NULL;
    bool ready = output_init(&self->output, given->line_end, &self->reader.table, undelivered,
                             &self->journal) &&
                 make_batch(self);
    return ready ? EXIT_DONE : EXIT_FAILED;
}

static exit_status run(pipeline *self) {
    exit_status result = prepare(self);
    if (result == EXIT_DONE) {
        result = asker_start(&self->asker);
    }
    if (result != EXIT_DONE) {
        return result;
    }
    if ((cli_filter_is_mirrored(&self->asker.target) && !make_batch(self)) || !signals_watch()) {
        return EXIT_FAILED;
    }
    self->recovered = self->leaves_mark && recover_journals(&self->asker.target);
    if (self->recovered && prints_once(self)) {
        output_end_cut_line(&self->output);
    }
    if (prints_once(self) || (self->leaves_mark && !self->reader.input.files.regular)) {
        self->journal = journal_for(&self->asker.target, &self->reader.table.heading);
    }
    self->progress = progress_start(self->settings, self->action->prints != 0);
    put_input_through(self);
    if (!is_cut_short(self)) {
        print_heading(self); /* of a table with no rows */
    }
    wind_up(self);
    return outcome(self);
}

static cli_filter cli_filter_for_action(const settings *given, const line_action *action) {
    const char *address = given->operands[0];
    if (action->records && !action->never_creates) {
        return cli_filter_for_worker(given, address);
    }
    return cli_filter_at(given, address, action->records ? 0 : SEEN_READ_ONLY);
}

static const char *meaning_of_unanswered(const line_action *action) {
    if (action->queues) {
        return "of unknown outcome (offer them again)";
    }
    return action->records && !action->leases ? "of unknown outcome (recorded or not)"
                                              : "left unanswered";
}

exit_status pipeline_run(const settings *given, const line_action *action) {
    pipeline self = {
        .settings = given,
        .action = action,
        .in_hand = {.journal = &self.journal,
                    .reader = &self.reader,
                    .lines = &self.lines,
                    .copies_large = action_prints_once(action)},
        .backlog.journal = &self.journal,
        .reader = reader_for(given, &self.asker.target.info, &self.rejects),
        .asker = {.target = cli_filter_for_action(given, action),
                  .action = action,
                  .abandon = abandon_batch,
                  .context = &self},
        .undelivered = rescue_for(given, "undelivered",
                                  action->leases ? "claimed but not delivered"
                                                 : "recorded as new but not delivered"),
        .unanswered = rescue_for(given, "unanswered", meaning_of_unanswered(action)),
        .skipped = rescue_for(given, "skipped",
                              action->queues ? "not queued (offer them again)"
                                             : "not recorded (feed them again)"),
        .rejects.of_payloads = action->queues,
    };
    self.undelivered.heading = self.unanswered.heading = self.skipped.heading =
        &self.reader.table.heading;
    exit_status result = run(&self);
    probe_exit_if_running(&self.asker.guesser.probe, (int)result);
    cli_filter_close(&self.asker.target);
    reader_close(&self.reader);
    batch_free(&self.lines);
    backlog_free(&self.backlog);
    free(self.new_lines);
    output_free(&self.output);
    return result;
}
