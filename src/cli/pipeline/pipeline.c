#include "pipeline/pipeline.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>

#include "base/signals.h"
#include "input/reader.h"
#include "pipeline/asker.h"
#include "pipeline/note.h"
#include "pipeline/output.h"
#include "pipeline/progress.h"
#include "pipeline/recovery.h"

typedef struct pipeline {
    const settings *settings;
    const line_action *action;
    reader reader;
    batch lines;
    batch asked;    /* the part of `lines` that was last put to the filter */
    size_t unasked; /* the first row after that part */
    note note;
    asker asker;
    output output;
    rejects rejects;
    progress progress;
    rescue undelivered;
    rescue unanswered;
    rescue skipped;
    answer_set answers_met;
    bool leaves_mark; /* it records, in a filter that outlasts it */
    bool store_failed;
    bool recovered; /* lines of a run that was killed */
    bool warned_of_no_note;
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

/* Saves what is still in hand, and says all that remains to be said. */
static void wind_up(pipeline *self) {
    output_finish(&self->output);
    int error = self->output.error;
    if (error != 0 && error != EINTR && (error != EPIPE || self->leaves_mark)) {
        say("cannot write to standard output: %s", strerror(error));
    }
    put_unasked_aside(self);
    rescue_close(&self->undelivered);
    rescue_close(&self->unanswered);
    rescue_close(&self->skipped);
    note_remove(&self->note);
    if (is_cut_short(self)) {
        say_where_it_stopped(self);
    }
    rejects_report(&self->rejects);
    guesser_report(&self->asker.guesser, self->settings->on_error);
    progress_finish(&self->progress, self->action->sum_up, self->rejects.count);
    if (self->progress.sums_up) {
        store_sum_up_fallback(&self->asker.store, self->progress.answers.old, "seen before");
    }
}

/* The main thread is still inside the library, so the answers are not ours to read. */
static void abandon_batch(void *context) {
    pipeline *self = context;
    if (self->action->records) {
        batch_each_run(&self->asked, ANY_ANSWER, rescue_save, &self->unanswered);
    }
    wind_up(self);
}

/* The note goes on naming lines that are saved, until a message has named their file. */
static void print_lines(pipeline *self, answer_set present) {
    for (size_t first = 0; first < self->asked.count; first += UNNOTED_LINES) {
        batch part = batch_part(&self->asked, first, UNNOTED_LINES);
        batch_each_run(&part, self->action->prints, output_put, &self->output);
        output_flush(&self->output);
        if (self->output.error == 0 && (present & UNANSWERED) == 0) {
            note_advance(&self->note, &part);
        }
    }
}

static void put_part_through(pipeline *self) {
    batch *lines = &self->asked;
    self->store_failed = !asker_ask(&self->asker, lines);
    answer_set present = progress_count(&self->progress, lines);
    self->answers_met |= present;
    print_heading(self);
    if ((present & self->action->prints) != 0) {
        print_lines(self, present);
    }
    if ((present & ANSWER_BIT(SEEN_INVALID)) != 0) {
        reject_invalid_lines(&self->rejects, lines, self->asker.store.info.type);
    }
    if ((present & UNANSWERED) != 0) {
        batch_each_run(lines, ANSWER_BIT(SEEN_UNKNOWN), rescue_save, &self->unanswered);
        batch_each_run(lines, ANSWER_BIT(SEEN_SKIPPED), rescue_save, rescue_of_skipped(self));
    }
    if (!is_cut_short(self) && !self->asker.guesser.active) { /* once for a whole outage */
        rescue_report(&self->unanswered);
        rescue_report(&self->skipped);
    }
    if (!is_cut_short(self)) {
        note_remove(&self->note);
    }
    store_refresh(&self->asker.store);
    progress_draw(&self->progress, &self->reader.input.files);
}

/* Returns how many lines of the batch may then be recorded ahead of their printing. */
static size_t note_batch(pipeline *self) {
    if (self->lines.count <= UNNOTED_LINES || !prints_once(self) ||
        note_write(&self->note, &self->asker.store, self->action->leases, &self->lines,
                   &self->reader.table.heading)) {
        return self->lines.count;
    }
    if (!self->warned_of_no_note) {
        say("warning: no folder has room for the note of a large batch, so batches are small and "
            "slower; give --save-dir");
        self->warned_of_no_note = true;
    }
    return UNNOTED_LINES;
}

static void put_input_through(pipeline *self) {
    while (!is_cut_short(self) && reader_next(&self->reader, &self->lines)) {
        size_t most = signals_stop() == 0 ? note_batch(self) : 0;
        for (self->unasked = 0; self->unasked < self->lines.count && !is_cut_short(self);) {
            self->asked = batch_part(&self->lines, self->unasked, most);
            self->unasked += self->asked.count;
            put_part_through(self);
        }
    }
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
        self->asker.store.info.rollbacks > 0 || (self->answers_met & UNANSWERED) != 0) {
        return EXIT_IMPERFECT;
    }
    bool found = self->action->seeks == 0 || (self->answers_met & self->action->seeks) != 0;
    return found ? EXIT_DONE : EXIT_NONE_SELECTED;
}

/* Large batches pay only where whole shards travel. */
static bool make_batch(pipeline *self) {
    const store *target = &self->asker.store;
    bool exposed = prints_once(self) && self->output.has_reader && !self->settings->bulk;
    bool remote =
        store_is(target, SEEN_PLACE_REDIS) && !store_is_mirrored(target) && !self->action->queues;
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
    seen_status status = store_connect(&self->asker.store);
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    self->leaves_mark = self->action->records && !store_is(&self->asker.store, SEEN_PLACE_MEMORY);
    rescue *undelivered = prints_once(self) ? &self->undelivered : NULL;
    bool ready = output_init(&self->output, given->line_end, &self->reader.table, undelivered) &&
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
    if ((store_is_mirrored(&self->asker.store) && !make_batch(self)) || !signals_watch()) {
        return EXIT_FAILED;
    }
    if (action_prints_once(self->action) && store_is(&self->asker.store, SEEN_PLACE_REDIS)) {
        self->recovered = recover_notes(&self->asker.store);
    }
    self->progress = progress_start(self->settings, self->action->prints != 0);
    put_input_through(self);
    if (!is_cut_short(self)) {
        print_heading(self); /* of a table with no rows */
    }
    wind_up(self);
    return outcome(self);
}

static store store_for_action(const settings *given, const line_action *action) {
    const char *address = given->operands[0];
    if (action->records && !action->never_creates) {
        return store_for_worker(given, address);
    }
    return store_at(given, address, action->records ? 0 : SEEN_READ_ONLY);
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
        .reader = reader_for(given, &self.asker.store.info, &self.rejects),
        .asker = {.store = store_for_action(given, action),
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
    store_close(&self.asker.store);
    reader_close(&self.reader);
    batch_free(&self.lines);
    output_free(&self.output);
    return result;
}
