/* This file is the loop that reads a batch, asks the filter, and prints.
 *
 * The loop is cut short if the store fails, if the output fails, or if a stop signal comes. However
 * it ends, wind_up accounts for every line in hand: the line has been printed, or is in a spill
 * file, or is still in an input file. The journal covers the case of SIGKILL.
 *
 * A command that prints nothing need not keep its lines in order. So while one master of a Cluster
 * is down, that master's lines wait in a backlog, and the other lines go on. */
#include "pipeline/pipeline.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/signals.h"
#include "input/reader.h"
#include "journal/journal.h"
#include "pipeline/backlog.h"
#include "pipeline/offers.h"
#include "pipeline/output.h"
#include "pipeline/verbs.h"

typedef struct pipeline {
    const settings *settings;
    const line_action *action;
    reader reader;
    rejects rejects;
    rejects unforgotten; /* the lines that a forget has had to leave seen */
    caller caller;
    output output;
    journal journal;
    progress progress;

    batch lines;          /* the batch that the reader gave last */
    batch asked;          /* a view of the part of `lines` that is with the filter or the output */
    size_t first_unasked; /* the index in `lines` of the first row after that part */
    backlog backlog;
    uint64_t next_backlog_retry_ms;

    answer_set answers_met;
    bool store_failed;
    bool recovered_lines; /* this run has reported lines from the journal of a killed run */
    drop_watch drops;     /* only for offers */
} pipeline;

/* ---- What kind of run this is ---- */

static seen_verb verb_of(const pipeline *self) {
    return self->action->request.verb;
}

static bool changes_store(const pipeline *self) {
    return verb_of(self) != SEEN_VERB_CHECK;
}

/* A filter in :memory: ends with the run, so a second run would give the same answers. */
static bool makes_lasting_changes(const pipeline *self) {
    return changes_store(self) && !cli_filter_place_is(&self->caller.target, SEEN_PLACE_MEMORY);
}

/* Returns whether the lines that are printed could not be had by running the command again. */
static bool prints_unique_lines(const pipeline *self) {
    return makes_lasting_changes(self) && self->action->prints != 0;
}

/* Regular files can be read again, unlike a pipe or a terminal. */
static bool input_is_regular(const pipeline *self) {
    return self->reader.input.files.regular;
}

static bool is_cut_short(const pipeline *self) {
    return self->store_failed || self->output.error != 0 || signals_received() != 0;
}

/* ---- Lines that get no proper answer ---- */

/* Adds a batch's answers to the totals. Returns the set of its answers, less those `ignored`. */
static answer_set count_answers(pipeline *self, const batch *lines, answer_set ignored) {
    answer_set present = progress_count(&self->progress, lines) & ~ignored;
    self->answers_met |= present;
    return present;
}

/* Reports the refused lines, and spills the unanswered lines. `present` is from count_answers. */
static void handle_failed_lines(pipeline *self, const batch *lines, answer_set present) {
    if ((present & ANSWER_BIT(SEEN_INVALID)) != 0) {
        reject_invalid_lines(&self->rejects, lines, self->caller.target.info.type);
    }
    if ((present & ANSWER_BIT(SEEN_BUSY)) != 0 && verb_of(self) == SEEN_VERB_FORGET) {
        reject_unforgotten_lines(&self->unforgotten, lines, self->caller.forget_refusal.text);
    }
    if ((present & UNANSWERED) != 0) {
        journal_spill_rows(&self->journal, SPILL_UNANSWERED, lines, ANSWER_BIT(SEEN_UNKNOWN));
        journal_spill_rows(&self->journal, spill_kind_for_skipped(verb_of(self)), lines,
                           ANSWER_BIT(SEEN_SKIPPED));
    }
    /* The files are named once for a whole outage, and at an early end wind_up names them. */
    if (!is_cut_short(self) && !self->caller.guesser.is_guessing) {
        journal_report_spill(&self->journal, SPILL_UNANSWERED);
        journal_report_spill(&self->journal, SPILL_SKIPPED);
    }
}

/* ---- The backlog ---- */

/* Counts the backlog's answers as final, and deals with the lines that still have none. */
static void account_for_backlog(pipeline *self) {
    const batch *lines = &self->backlog.lines;
    handle_failed_lines(self, lines, count_answers(self, lines, 0));
}

/* Asks again about the backlog, and empties it if the outage is over. */
static void retry_backlog(pipeline *self, bool until_answered) {
    batch *lines = &self->backlog.lines;
    const filter_request *request = &self->action->request;
    if (lines->count == 0 || is_cut_short(self)) {
        return;
    }
    if (until_answered) {
        self->store_failed = !caller_retry_until_answered(&self->caller, request, lines);
    } else {
        self->store_failed = !caller_retry_once(&self->caller, request, lines);
    }
    self->next_backlog_retry_ms = clock_ms() + OUTAGE_RECHECK_MS;
    if (!is_cut_short(self) && !self->caller.target.outage.ongoing) {
        account_for_backlog(self);
        backlog_clear(&self->backlog);
    }
}

/* Asks once, and returns true if it has moved the unanswered lines to the backlog. If they do not
 * fit there, it waits until the backlog and then these lines are answered. */
static bool ask_or_postpone(pipeline *self, batch *lines) {
    const filter_request *request = &self->action->request;
    try_result result = caller_try(&self->caller, request, lines);
    self->store_failed = result == TRY_FAILED;
    if (result == TRY_SUCCEEDED && self->backlog.lines.count == 0) {
        outage_end(&self->caller.target.outage);
    }
    if (result != TRY_AGAIN_LATER) {
        return false;
    }
    if (backlog_add(&self->backlog, lines)) {
        return true;
    }
    retry_backlog(self, true);
    if (!is_cut_short(self)) {
        self->store_failed = !caller_retry_until_answered(&self->caller, request, lines);
    }
    return false;
}

/* ---- One batch ---- */

static void ask_or_guess(pipeline *self, batch *lines) {
    self->store_failed = !caller_ask(&self->caller, &self->action->request, lines);
    /* --on-error new promises to miss no line. No line can be queued in an outage, so an offer
     * leaves its lines unanswered, and they are spilled. */
    bool must_spill = verb_of(self) == SEEN_VERB_OFFER && self->settings->on_error == SEEN_NEW;
    if (!self->store_failed && !must_spill) {
        caller_guess(&self->caller, lines);
    }
}

static void print_heading(pipeline *self) {
    if (self->action->prints != 0) {
        output_print_heading(&self->output);
    }
}

/* Gets the lines in `asked` answered, and then prints, rejects or spills each of them. */
static void process_part(pipeline *self) {
    batch *lines = &self->asked;
    bool postponed = false;
    if (backlog_is_usable(&self->caller.target)) {
        postponed = ask_or_postpone(self, lines);
    } else {
        ask_or_guess(self, lines);
    }
    answer_set present = count_answers(self, lines, postponed ? UNANSWERED : 0);
    print_heading(self);
    if ((present & self->action->prints) != 0) {
        output_print(&self->output, lines, self->action->prints, present);
    }
    handle_failed_lines(self, lines, present);
    lines->count = 0; /* so that abandon_call will not spill these lines too */
    if (!is_cut_short(self)) {
        journal_finish_batch(&self->journal);
    }
    cli_filter_refresh(&self->caller.target);
    progress_draw(&self->progress, &self->reader.input.files, self->action->sum_up);
}

/* A batch normally goes to the filter as one part. If the journal has no room for a batch whose
 * lines are unique, the batch goes in small parts, which may fit. */
static void process_batch(pipeline *self) {
    self->first_unasked = 0;
    if (signals_received() != 0) {
        return;
    }
    bool is_journaled = journal_send_batch(&self->journal, &self->reader, &self->lines);
    bool in_small_parts = !is_journaled && prints_unique_lines(self);
    size_t part_size = in_small_parts ? SMALL_BATCH_LINES : SIZE_MAX;
    while (self->first_unasked < self->lines.count && !is_cut_short(self)) {
        self->asked = batch_part(&self->lines, self->first_unasked, part_size);
        self->first_unasked += self->asked.count;
        if (in_small_parts) {
            journal_write_rows(&self->journal, JOURNAL_SENT, &self->asked);
        }
        process_part(self);
    }
}

/* ---- Reading ---- */

/* Keeps retrying the backlog until `fd` is readable or the backlog is empty. */
static void retry_backlog_until_input(pipeline *self, int fd) {
    for (bool ready = false; !ready && self->backlog.lines.count > 0 && !is_cut_short(self);) {
        struct pollfd input = {.fd = fd, .events = POLLIN};
        ready = poll(&input, 1, clock_wait_until(self->next_backlog_retry_ms)) > 0;
        if (clock_ms() >= self->next_backlog_retry_ms) {
            retry_backlog(self, false);
        }
    }
}

/* The reader calls this before each read from a pipe, and stops reading if it returns false. A
 * batch that already has lines is a large one, which is being gathered over many reads. Otherwise
 * the read may block for long. */
static bool before_read(void *context, int fd) {
    pipeline *self = context;
    output_end_idle();
    journal_before_read(&self->journal, &self->reader, &self->lines);
    if (self->lines.count > 0) {
        return true;
    }
    retry_backlog_until_input(self, fd);
    if (verb_of(self) == SEEN_VERB_OFFER && !is_cut_short(self)) {
        self->store_failed = !offers_await_input(&self->caller, &self->drops, fd);
    }
    output_begin_idle(&self->output);
    return !is_cut_short(self);
}

static bool read_batch(pipeline *self) {
    bool has_lines = reader_next(&self->reader, &self->lines);
    output_end_idle();
    return has_lines;
}

static void process_input(pipeline *self) {
    if (!input_is_regular(self)) {
        self->reader.input.files.await = before_read;
        self->reader.input.files.await_context = self;
    }
    while (!is_cut_short(self) && read_batch(self)) {
        process_batch(self);
    }
    retry_backlog(self, true);
    if (!is_cut_short(self)) {
        print_heading(self); /* a table with no rows has had no batch to print it */
    }
}

/* The last look for a rollback is made even after a stop signal, since no later worker would know
 * these offers. */
static void process_offers(pipeline *self) {
    self->drops = offers_watch_drops(&self->caller, self->progress.sums_up);
    process_input(self);
    bool may_reach_store = !self->store_failed || signals_received() != 0;
    if (may_reach_store && !caller_check_offers(&self->caller)) {
        self->store_failed = true;
    }
    if (self->progress.sums_up || self->drops.owes_notice) {
        self->progress.answers.dropped = offers_count_dropped(&self->caller, &self->drops);
    }
}

/* ---- Ending ---- */

/* Returns whether to spill the lines that were read but never sent to the filter. */
static bool must_spill_unasked_lines(const pipeline *self) {
    if (input_is_regular(self)) {
        return false;
    }
    if (self->store_failed) {
        return true;
    }
    /* A check that is interrupted loses nothing, and a reader that has gone wants no more lines. */
    bool output_failed = self->output.error != 0 && self->output.error != EPIPE;
    return changes_store(self) && (signals_received() != 0 || output_failed);
}

/* Spills the lines that were never sent, or else rewinds the reader's position to the first of them
 * for the message that says where the run stopped. */
static void account_for_unasked_lines(pipeline *self) {
    batch rest = batch_part(&self->lines, MIN(self->first_unasked, self->lines.count), SIZE_MAX);
    if (must_spill_unasked_lines(self)) {
        spill_kind kind = spill_kind_for_skipped(verb_of(self));
        seen_item leftover = reader_leftover(&self->reader, &self->lines);
        journal_spill_rows(&self->journal, kind, &rest, ANY_ANSWER);
        journal_spill(&self->journal, kind, leftover.data, leftover.size);
    } else if (rest.count > 0) {
        reader_take_back(&self->reader, &rest);
    }
}

static void say_where_it_stopped(const pipeline *self) {
    const reader *input = &self->reader;
    bool has_more = input->end > input->start || stream_has_more(&input->input);
    if (makes_lasting_changes(self) && input_is_regular(self) && has_more &&
        input->next.file != NULL) {
        say("stopped before %s:%" PRIu64 "; the input from there on is %s", input->next.file,
            input->next.line, verb_of(self) == SEEN_VERB_ADD ? "not recorded" : "untouched");
    }
}

/* Spills the lines that are still in hand, and prints the closing messages. */
static void wind_up(pipeline *self) {
    output_finish(&self->output);
    int error = self->output.error;
    if (error != 0 && error != EINTR && (error != EPIPE || makes_lasting_changes(self))) {
        say("cannot write to standard output: %s", strerror(error));
    }
    if (self->backlog.lines.count > 0) {
        account_for_backlog(self);
    }
    account_for_unasked_lines(self);
    journal_close(&self->journal);
    if (is_cut_short(self)) {
        say_where_it_stopped(self);
    }
    rejects_report(&self->rejects);
    guesser_report(&self->caller.guesser, self->settings->on_error);
    progress_finish(&self->progress, self->action->sum_up, self->rejects.count);
    if (self->progress.sums_up && verb_of(self) != SEEN_VERB_FORGET) {
        cli_filter_say_fallback_share(&self->caller.target, self->progress.answers.old,
                                      "seen before");
    }
}

/* This runs, perhaps on another thread, when a library call outlasts a stop signal. The library may
 * still be writing the answers of `asked`, so they are not read. The call may instead be a retry of
 * the backlog, so the outcome of the backlog's unanswered lines is unknown too. */
static void abandon_call(void *context) {
    pipeline *self = context;
    if (changes_store(self)) {
        journal_spill_rows(&self->journal, SPILL_UNANSWERED, &self->asked, ANY_ANSWER);
    }
    batch *postponed = &self->backlog.lines;
    for (size_t i = 0; i < postponed->count; i++) {
        if (is_unanswered(postponed->answers[i])) {
            postponed->answers[i] = SEEN_UNKNOWN;
        }
    }
    wind_up(self);
}

/* Returns the exit status, unless the process should end by a signal. */
static exit_status exit_status_or_die(const pipeline *self) {
    if (signals_received() != 0) {
        signals_die(signals_received());
    }
    if (self->output.error == EPIPE && !changes_store(self)) {
        signals_die(SIGPIPE); /* quietly, as grep does */
    }
    if (is_cut_short(self) || self->reader.failed) {
        return EXIT_FAILED;
    }
    if (self->rejects.count > 0 || self->unforgotten.count > 0 ||
        self->caller.guesser.guessed_lines > 0 || self->recovered_lines ||
        cli_filter_has_suspect_answers(&self->caller.target) ||
        (self->answers_met & UNANSWERED) != 0) {
        return EXIT_IMPERFECT;
    }
    bool found = self->action->seeks == 0 || (self->answers_met & self->action->seeks) != 0;
    return found ? EXIT_DONE : EXIT_NONE_SELECTED;
}

/* ---- Starting ---- */

/* Allocates the batch, or allocates it anew. Large batches pay where whole shards can travel to and
 * from Redis, and for a forget, which waits 100 ms in each call. Unique lines for a reader that may
 * go away are recorded only a few at a time, unless --bulk was given. */
static bool allocate_batch(pipeline *self) {
    const cli_filter *target = &self->caller.target;
    bool moves_shards = cli_filter_place_is(target, SEEN_PLACE_REDIS) &&
                        !cli_filter_is_mirrored(target) && verb_of(self) != SEEN_VERB_OFFER;
    bool may_lose_reader =
        prints_unique_lines(self) && self->output.has_reader && !self->settings->bulk;
    batch_free(&self->lines);
    self->lines = (batch){0};
    return batch_init(&self->lines, batch_policy_for(moves_shards || target->forgets,
                                                     may_lose_reader, self->settings->memory));
}

/* Does all that can fail before the filter is opened, so that a mistake creates no filter. */
static exit_status prepare(pipeline *self) {
    const settings *given = self->settings;
    source *files = &self->reader.input.files;
    bool prints = self->action->prints != 0;
    exit_status result = source_init(files, given->operands + 1, given->operand_count - 1, prints);
    if (result != EXIT_DONE) {
        return result;
    }
    if (!spill_check_save_dir(given)) {
        return EXIT_FAILED;
    }
    self->caller.target.postpones = changes_store(self) && !prints && backlog_suits(given, files);
    seen_status status = cli_filter_connect(&self->caller.target);
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    bool ready = output_init(&self->output, given->line_end, &self->reader.table, &self->journal,
                             prints_unique_lines(self)) &&
                 allocate_batch(self);
    return ready ? EXIT_DONE : EXIT_FAILED;
}

/* Reports what killed runs have left, and starts this run's journal if a kill could lose lines. */
static void recover_and_start_journal(pipeline *self) {
    const cli_filter *target = &self->caller.target;
    if (!makes_lasting_changes(self)) {
        return;
    }
    self->recovered_lines = journal_recover(target);
    if (prints_unique_lines(self)) {
        if (self->recovered_lines) {
            output_end_cut_line(&self->output);
        }
        journal_start(&self->journal, target, JOURNAL_COPIES_EVERY_BATCH);
    } else if (!input_is_regular(self)) {
        journal_start(&self->journal, target, JOURNAL_COUNTS_LARGE_BATCHES);
    }
}

static exit_status open_and_process(pipeline *self) {
    exit_status result = prepare(self);
    if (result == EXIT_DONE) {
        result = caller_open(&self->caller);
    }
    if (result != EXIT_DONE) {
        return result;
    }
    /* Only the open filter shows whether it is mirrored, which changes the size of a batch. */
    if (cli_filter_is_mirrored(&self->caller.target) && !allocate_batch(self)) {
        return EXIT_FAILED;
    }
    if (!signals_watch()) {
        return EXIT_FAILED;
    }
    recover_and_start_journal(self);
    self->progress = progress_start(self->settings, self->action->prints != 0);
    if (verb_of(self) == SEEN_VERB_OFFER) {
        process_offers(self);
    } else {
        process_input(self);
    }
    wind_up(self);
    return exit_status_or_die(self);
}

exit_status pipeline_run(const settings *given, const line_action *action) {
    seen_verb verb = action->request.verb;
    pipeline self = {
        .settings = given,
        .action = action,
        .reader = reader_for(given, &self.caller.target.info, &self.rejects),
        .rejects.of_payloads = verb == SEEN_VERB_OFFER,
        .caller = {.target = filter_for_verb(given, verb),
                   .prints_new_lines = verb != SEEN_VERB_CHECK && action->prints != 0,
                   .abandon = abandon_call,
                   .context = &self},
        .backlog.journal = &self.journal,
    };
    const char *descriptions[SPILL_KINDS] = {0};
    describe_spills(verb, descriptions);
    journal_init(&self.journal, given, &self.reader.table.heading, descriptions);
    exit_status result = open_and_process(&self);
    if (action->totals != NULL) {
        *action->totals = self.progress.answers;
    }
    caller_close(&self.caller, result);
    reader_close(&self.reader);
    batch_free(&self.lines);
    backlog_free(&self.backlog);
    output_free(&self.output);
    return result;
}
