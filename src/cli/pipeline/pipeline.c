#include "pipeline/pipeline.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>

#include "base/signals.h"
#include "input/reader.h"
#include "pipeline/asker.h"
#include "pipeline/output.h"
#include "pipeline/progress.h"

typedef struct pipeline {
    const settings *settings;
    const line_job *job;
    reader reader;
    batch lines;
    asker asker;
    output output;
    rejects rejects;
    progress progress;
    rescue undelivered;
    rescue unanswered;
    rescue skipped;
    answer_set answers_met;
    bool store_failed;
} pipeline;

static bool is_cut_short(const pipeline *self) {
    return self->store_failed || self->output.error != 0 || signals_stop() != 0;
}

/* Lines that were read but never put to the filter. A file still has them, and a pipe does not. A
 * reader that has gone wants no more of them, and a check that was interrupted loses nothing. */
static bool must_save_unasked(const pipeline *self) {
    return !self->reader.input.regular &&
           (self->store_failed || (self->job->records && is_cut_short(self) &&
                                   (self->output.error != EPIPE || signals_stop() != 0)));
}

/* Lines that are surely not recorded are kept apart from those that may be: each kind has its own
 * remedy. */
static rescue *rescue_of_skipped(pipeline *self) {
    return self->job->records && !self->job->leases ? &self->skipped : &self->unanswered;
}

static void print_heading(pipeline *self) {
    if (self->job->prints != 0) {
        output_heading(&self->output);
    }
}

static void say_where_it_stopped(const pipeline *self) {
    const source *input = &self->reader.input;
    bool more = self->reader.end > self->reader.start || source_unread(input) > 0;
    if (self->job->records && input->regular && more && self->reader.next.file != NULL) {
        say("stopped before %s:%" PRIu64 "; the input from there on is %s", self->reader.next.file,
            self->reader.next.line, self->job->leases ? "untouched" : "not recorded");
    }
}

/* Saves what is still in hand, and says all that remains to be said. */
static void wind_up(pipeline *self) {
    output_finish(&self->output);
    int error = self->output.error;
    if (error != 0 && error != EINTR && (error != EPIPE || self->job->records)) {
        say("cannot write to standard output: %s", strerror(error));
    }
    if (must_save_unasked(self)) {
        seen_item rest = reader_leftover(&self->reader, &self->lines);
        rescue_save(rescue_of_skipped(self), rest.data, rest.size);
    }
    rescue_close(&self->undelivered);
    rescue_close(&self->unanswered);
    rescue_close(&self->skipped);
    if (is_cut_short(self)) {
        say_where_it_stopped(self);
    }
    rejects_report(&self->rejects);
    guesser_report(&self->asker.guesser, self->settings->on_error);
    progress_finish(&self->progress, self->job->sum_up, self->rejects.count);
}

/* The main thread is still inside the library, so the answers are not ours to read. */
static void abandon_batch(void *context) {
    pipeline *self = context;
    if (self->job->records) {
        batch_each_run(&self->lines, ANY_ANSWER, rescue_save, &self->unanswered);
    }
    wind_up(self);
}

static void put_batch_through(pipeline *self) {
    self->store_failed = !asker_ask(&self->asker, &self->lines);
    answer_set present = progress_count(&self->progress, &self->lines);
    self->answers_met |= present;
    print_heading(self);
    if ((present & self->job->prints) != 0) {
        batch_each_run(&self->lines, self->job->prints, output_put, &self->output);
        output_flush(&self->output);
    }
    if ((present & ANSWER_BIT(SEEN_INVALID)) != 0) {
        reject_invalid_lines(&self->rejects, &self->lines, self->asker.store.info.type);
    }
    if ((present & UNANSWERED) != 0) {
        batch_each_run(&self->lines, ANSWER_BIT(SEEN_UNKNOWN), rescue_save, &self->unanswered);
        batch_each_run(&self->lines, ANSWER_BIT(SEEN_SKIPPED), rescue_save,
                       rescue_of_skipped(self));
        if (!is_cut_short(self)) {
            rescue_report(&self->unanswered);
            rescue_report(&self->skipped);
        }
    }
    store_refresh(&self->asker.store);
    progress_draw(&self->progress, &self->reader.input);
}

static void put_input_through(pipeline *self) {
    while (!is_cut_short(self) && reader_next(&self->reader, &self->lines)) {
        if (signals_stop() == 0) {
            put_batch_through(self);
        } else if (must_save_unasked(self)) {
            batch_each_run(&self->lines, ANY_ANSWER, rescue_save, rescue_of_skipped(self));
        } else {
            reader_take_back(&self->reader, &self->lines);
        }
    }
}

static exit_status outcome(const pipeline *self) {
    if (signals_stop() != 0) {
        signals_die(signals_stop());
    }
    if (self->output.error == EPIPE && !self->job->records) {
        signals_die(SIGPIPE); /* quietly, as grep does */
    }
    if (is_cut_short(self) || self->reader.failed) {
        return EXIT_FAILED;
    }
    if (self->rejects.count > 0 || self->asker.guesser.count > 0 ||
        (self->answers_met & UNANSWERED) != 0) {
        return EXIT_IMPERFECT;
    }
    bool found = self->job->seeks == 0 || (self->answers_met & self->job->seeks) != 0;
    return found ? EXIT_DONE : EXIT_NONE_SELECTED;
}

/* All that can fail before the filter is touched. */
static exit_status prepare(pipeline *self) {
    const settings *given = self->settings;
    exit_status result = source_init(&self->reader.input, given->operands + 1,
                                     given->operand_count - 1, self->job->prints != 0);
    if (result != EXIT_DONE) {
        return result;
    }
    if (!rescue_can_save(given)) {
        return EXIT_FAILED;
    }
    bool once = job_prints_once(self->job);
    if (!output_init(&self->output, given->line_end, &self->reader.table,
                     once ? &self->undelivered : NULL)) {
        return EXIT_FAILED;
    }
    bool exposed = once && self->output.has_reader && !given->bulk;
    batch_policy policy =
        batch_policy_for(address_is_remote(given->operands[0]), exposed, given->memory);
    return batch_init(&self->lines, policy) ? EXIT_DONE : EXIT_FAILED;
}

static exit_status run(pipeline *self) {
    exit_status result = prepare(self);
    if (result == EXIT_DONE) {
        result = asker_start(&self->asker);
    }
    if (result != EXIT_DONE) {
        return result;
    }
    if (!signals_watch()) {
        return EXIT_FAILED;
    }
    self->progress = progress_start(self->settings, self->job->prints != 0);
    put_input_through(self);
    if (!is_cut_short(self)) {
        print_heading(self); /* of a table with no rows */
    }
    wind_up(self);
    return outcome(self);
}

static store store_for_job(const settings *given, const line_job *job) {
    const char *address = given->operands[0];
    if (job->records && !job->never_creates) {
        return store_for_worker(given, address);
    }
    return store_at(given, address, job->records ? 0 : SEEN_READ_ONLY);
}

static const char *meaning_of_unanswered(const line_job *job) {
    return job->records && !job->leases ? "of unknown outcome (recorded or not)"
                                        : "left unanswered";
}

exit_status pipeline_run(const settings *given, const line_job *job) {
    pipeline self = {
        .settings = given,
        .job = job,
        .reader = reader_for(given, &self.asker.store.info, &self.rejects),
        .asker = {.store = store_for_job(given, job),
                  .job = job,
                  .abandon = abandon_batch,
                  .context = &self},
        .undelivered = rescue_for(given, "undelivered",
                                  job->leases ? "claimed but not delivered"
                                              : "recorded as new but not delivered"),
        .unanswered = rescue_for(given, "unanswered", meaning_of_unanswered(job)),
        .skipped = rescue_for(given, "skipped", "not recorded (feed them again)"),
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
