/* `seen run` runs a job, which is the user's command, for each unseen line. It records a line in
 * the filter only once its job has succeeded.
 *
 *   line_feeder   reads standard input, and claims the unseen lines as slots come free
 *   queue_feeder  takes tasks from the queue instead, with --queue
 *   pool          has a slot for each job in progress
 *   tend          reads how the jobs have ended, and keeps the times for calling the store
 *   settle        renews the slots' leases, and tells the store how each job ended
 *   failure       puts a job's failure into words
 *   supervisor    is a separate process that starts, times and stops the jobs
 *   spawn         makes a job's arguments from the command and the line
 *   fail_file     is how a job gives its own reason for failing, or asks for a delay
 *
 * One thread drives the feeder and the pool. Whenever a feeder waits, for input or for a free slot,
 * it tends the pool. This file starts those parts, and ends the run.
 *
 * A run can end early in two ways. In a warm stop, the feeder starts no more jobs, and the rest
 * goes on as usual. In a run that is cut short, the jobs are stopped as well. */
#include "run/run.h"

#include <signal.h>

#include "base/message.h"
#include "base/signals.h"
#include "run/line_feeder.h"
#include "run/queue_feeder.h"
#include "run/tend.h"

typedef struct runner {
    const settings *settings;
    job_pool pool;
    line_feeder feeder;   /* with --queue it stays empty */
    bool recovered_lines; /* this run has reported lines from the journal of a killed run */
} runner;

/* ---- Ending ---- */

/* Appends a count to the summary, unless the count is 0. */
static void append_count(message *summary, const char *separator, uint64_t count,
                         const char *meaning) {
    if (count > 0) {
        *summary =
            message_of("%s%s%s %s", summary->text, separator, format_count(count).text, meaning);
    }
}

static void print_summary(const runner *self) {
    const run_counts *counts = &self->pool.counts;
    message summary =
        message_of("%s done, %s failed, %s skipped", format_count(counts->done).text,
                   format_count(counts->failed).text, format_count(counts->skipped).text);
    append_count(&summary, ", ", self->feeder.rejects.count, "rejected");
    append_count(&summary, ", ", counts->unfinished, "unfinished");
    append_count(&summary, "; ", counts->timed_out, "ran out of time");
    append_count(&summary, "; ", counts->given_up + counts->given_up_for_deaths, "given up");
    say("%s", summary.text);
    cli_filter_say_fallback_share(&self->pool.caller.target, counts->skipped, "skipped");
}

/* Ends the supervisor, spills the lines that are still in hand, and prints the closing messages.
 * `answers_are_valid` is false if a library call may still be writing the batch's answers. */
static void wind_up(runner *self, bool answers_are_valid) {
    supervisor_end(&self->pool.supervisor, pool_is_stopping(&self->pool));
    if (!self->settings->queue) {
        line_feeder_spill_rest(&self->feeder, answers_are_valid);
    }
    journal_close(&self->pool.journal);
    rejects_report(&self->feeder.rejects);
    guesser_report(&self->pool.caller.guesser, self->settings->on_error);
    if (!self->settings->quiet || self->settings->stats) {
        print_summary(self);
    }
}

/* This runs, perhaps on another thread, when a library call outlasts a stop signal. */
static void abandon_call(void *context) {
    runner *self = context;
    say("the store does not answer, so the leases are left to run out");
    pool_abandon(&self->pool);
    wind_up(self, false);
}

/* Returns the exit status, unless the process should end by a signal. */
static exit_status exit_status_or_die(const runner *self) {
    const job_pool *pool = &self->pool;
    if (signals_received() != 0) {
        signals_die(signals_received());
    }
    if (signals_warm_stop_began()) {
        signals_die(SIGTERM);
    }
    if (pool_is_cut_short(pool) || self->feeder.reader.failed) {
        return EXIT_FAILED;
    }
    bool flawed = pool->counts.failed > 0 || pool->counts.unrecorded > 0 ||
                  pool->counts.given_up_for_deaths > 0 || pool->filter_was_full ||
                  pool->caller.guesser.guessed_lines > 0 || self->feeder.rejects.count > 0 ||
                  self->recovered_lines || cli_filter_has_suspect_answers(&pool->caller.target);
    return flawed ? EXIT_IMPERFECT : EXIT_DONE;
}

/* ---- Starting ---- */

/* The supervisor is forked before the batch is allocated and the filter is opened, so that it and
 * the jobs inherit neither. */
static exit_status prepare(runner *self) {
    const settings *given = self->settings;
    job_pool *pool = &self->pool;
    source *input = &self->feeder.reader.input.files;
    exit_status result = given->queue ? EXIT_DONE : source_init(input, NULL, 0, true);
    if (result != EXIT_DONE) {
        return result;
    }
    if (!pool_init(pool, given, &self->feeder.reader.table.heading) ||
        !spill_check_save_dir(given) || !supervisor_begin(&pool->supervisor, given) ||
        !line_feeder_allocate(&self->feeder)) {
        return EXIT_FAILED;
    }
    pool->input_keeps_lines = given->queue || input->regular;
    pool->caller.abandon = abandon_call;
    pool->caller.context = self;
    cli_filter *target = &pool->caller.target;
    target->postpones = given->queue ? given->retry_for_ms > 0 : backlog_suits(given, input);
    result = caller_open(&pool->caller);
    pool->may_postpone = given->queue || backlog_is_usable(target);
    return result;
}

/* Reports what killed runs have left, and starts this run's journal if a kill could lose lines. */
static void recover_and_start_journal(runner *self) {
    const cli_filter *target = &self->pool.caller.target;
    if (self->settings->queue || cli_filter_place_is(target, SEEN_PLACE_MEMORY)) {
        return;
    }
    self->recovered_lines = journal_recover(target);
    if (!self->pool.input_keeps_lines) {
        journal_start(&self->pool.journal, target, JOURNAL_COPIES_EVERY_BATCH);
    }
}

/* The last results may have gone to a master that was being replaced, or to a key that is lost. */
static void check_last_results(job_pool *pool) {
    pool->store_failed = !caller_check_offers_once(&pool->caller);
    if (!pool->store_failed && pool->caller.target.outage.awaits_repair) {
        pool->store_failed = !caller_check_offers(&pool->caller);
    }
}

static exit_status run_to_the_end(runner *self) {
    if (!signals_watch_with_warm_stop(self->settings->stop_timeout_ms)) {
        return EXIT_FAILED;
    }
    recover_and_start_journal(self);
    if (self->settings->queue) {
        feed_from_queue(&self->pool);
    } else {
        line_feeder_run(&self->feeder);
    }
    pool_finish(&self->pool);
    if (self->settings->queue && !pool_is_cut_short(&self->pool)) {
        check_last_results(&self->pool);
    }
    wind_up(self, true);
    return exit_status_or_die(self);
}

exit_status run_jobs(const settings *given) {
    runner self = {.settings = given};
    line_feeder_init(&self.feeder, given, &self.pool);
    exit_status result = prepare(&self);
    if (result == EXIT_DONE) {
        result = run_to_the_end(&self);
    }
    /* After a full run the supervisor has ended already. This stops it after an early failure. */
    supervisor_end(&self.pool.supervisor, true);
    caller_close(&self.pool.caller, result); /* this may end the process */
    line_feeder_free(&self.feeder);
    pool_free(&self.pool);
    return result;
}
