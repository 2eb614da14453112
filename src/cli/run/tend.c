/* This file decides from the supervisor's reports what each job's end means, and keeps the times at
 * which the store must be called. */
#include "run/tend.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/signals.h"
#include "run/settle.h"

enum {
    JOBS_STOPPED_MS = STOP_GRACE_MS + 1000, /* this long after a stop signal, every job has ended */
    SIGNAL_LAG_MS = 100 /* a signal to many processes may reach the command this much later */
};

static bool is_running(const job_slot *slot) {
    return slot->state == SLOT_RUNNING || slot->state == SLOT_RUNNING_UNLEASED ||
           slot->state == SLOT_LEASE_LOST;
}

static size_t count_running(const job_pool *self) {
    size_t count = 0;
    for (size_t i = 0; i < self->settings->jobs; i++) {
        count += is_running(&self->slots[i]);
    }
    return count;
}

/* ---- Reading the supervisor's reports ---- */

/* Returns the state for a job that could not be started. It has failed if its line is to blame, or
 * if the line chooses the program. Any other cause would fail every job, so it ends the run. */
static slot_state judge_failed_start(job_pool *self, int error) {
    const char *program = self->settings->operands[1];
    bool is_whole_command_line = error == ENOENT && strchr(program, ' ') != NULL;
    if (error == E2BIG || error == EILSEQ || (has_placeholder(program) && !is_whole_command_line)) {
        return SLOT_FAILED;
    }
    bool is_first_failure = !self->jobs_cannot_run;
    pool_fail(self, message_of("run '%s'", redacted(program).text).text, error);
    if (is_whole_command_line && is_first_failure) {
        say("no shell reads the command, so give its words as separate arguments");
    }
    return SLOT_UNFINISHED;
}

/* Returns whether a job failed because the signal that stops the command has reached the job too,
 * as it does when a service manager signals a whole control group. In a warm stop, any other
 * failure is the job's own. */
static bool was_ended_by_stop_signal(const job_report *report) {
    if (report->got_sigterm_too) {
        poll(&(struct pollfd){.fd = signals_stop_event(), .events = POLLIN}, 1, SIGNAL_LAG_MS);
    }
    int status = report->status;
    bool died_of_sigterm =
        WIFSIGNALED(status) ? WTERMSIG(status) == SIGTERM : WEXITSTATUS(status) == 128 + SIGTERM;
    return signals_received() != 0 ||
           (signals_warm_stop_began() && (report->got_sigterm_too || died_of_sigterm));
}

/* Returns the state for a job that did not succeed. A line gets no cooldown, and loses no attempt,
 * for a failure that is not its fault. */
static slot_state judge_failure(job_pool *self, const job_report *report) {
    if (report->end == JOB_STOPPED) {
        return SLOT_UNFINISHED;
    }
    if (report->end == JOB_NOT_STARTED) {
        return judge_failed_start(self, report->error);
    }
    if (report->end == JOB_FAILED && was_ended_by_stop_signal(report)) {
        return SLOT_UNFINISHED;
    }
    bool output_reader_has_gone = poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, 0) > 0;
    if (output_reader_has_gone) {
        pool_fail(self, "write to standard output", EPIPE);
        return SLOT_UNFINISHED;
    }
    if (report->end == JOB_TIMED_OUT) {
        self->counts.timed_out++;
    }
    return SLOT_FAILED;
}

/* Updates the slots of the jobs that have ended, and returns whether there were any. */
static bool read_reports(job_pool *self) {
    bool any_ended = false;
    job_report report;
    while (supervisor_next_report(&self->supervisor, &report)) {
        job_slot *slot = &self->slots[report.slot];
        if (report.end == JOB_SUCCEEDED) {
            slot->state = SLOT_SUCCEEDED;
        } else if (slot->state == SLOT_LEASE_LOST) {
            vacate_slot(self, slot, SEEN_SKIPPED); /* there is no lease to release */
        } else {
            slot->state = judge_failure(self, &report);
        }
        if (slot->state == SLOT_FAILED) {
            slot->failure = failure_of(self->settings, &report, slot->line);
        }
        any_ended = true;
    }
    return any_ended;
}

/* The jobs die with the supervisor, and no report of them will come. */
static void handle_dead_supervisor(job_pool *self) {
    for (size_t i = 0; i < self->settings->jobs; i++) {
        if (is_running(&self->slots[i])) {
            self->slots[i].state = SLOT_DIED;
        }
    }
    self->jobs_cannot_run = true;
}

/* ---- Tending and ending ---- */

/* This is a filter_call_fn that succeeds only if every master that the worker needs answers. */
static seen_status reach_every_master(void *context, seen_filter *filter) {
    const cli_filter *target = context;
    seen_queue_info info = {.size = sizeof info};
    return target->settings->queue ? seen_inspect_queue(filter, &info, NULL, NULL)
                                   : seen_ping(target->place);
}

/* Makes the postponed calls again. One call that succeeds may have missed the master that is down,
 * so the outage ends only once every call since the last catch-up has succeeded. */
static void catch_up(job_pool *self) {
    settle_ended_jobs(self);
    if (self->renewal_was_missed) {
        renew_leases(self);
    }
    if (!pool_is_cut_short(self)) {
        pool_try_call(self, reach_every_master, &self->caller.target);
        if (!self->call_was_postponed) {
            outage_end(&self->caller.target.outage);
        }
        self->call_was_postponed = false;
    }
    self->next_catch_up_ms = clock_ms() + OUTAGE_RECHECK_MS;
}

static void announce_warm_stop(job_pool *self) {
    size_t running = count_running(self);
    if (running > 0 && !self->settings->quiet) {
        say("starting no more jobs, and letting %s go on for up to %s; a second SIGTERM ends the "
            "wait",
            format_counted(running, "running job").text,
            format_duration(self->settings->stop_timeout_ms).text);
    }
    self->warm_stop_is_announced = true;
}

void pool_tend(job_pool *self) {
    if (signals_warm_stop_began() && !self->warm_stop_is_announced) {
        announce_warm_stop(self);
    }
    bool any_ended = read_reports(self);
    if (self->supervisor.has_died) {
        handle_dead_supervisor(self);
    }
    if (any_ended || self->supervisor.has_died) {
        settle_ended_jobs(self);
    }
    if (self->busy_slots > 0 && clock_ms() >= self->next_renewal_ms) {
        renew_leases(self);
    }
    if (pool_has_postponed_calls(self) && clock_ms() >= self->next_catch_up_ms) {
        catch_up(self);
    }
}

bool pool_wait(const job_pool *self, int fd, uint64_t until_ms) {
    if (pool_has_postponed_calls(self)) {
        until_ms = MIN(until_ms, self->next_catch_up_ms);
    }
    if (self->busy_slots > 0) {
        until_ms = MIN(until_ms, self->next_renewal_ms);
    }
    int stop_event =
        pool_is_cut_short(self) || self->warm_stop_is_announced ? -1 : signals_stop_event();
    struct pollfd events[] = {{.fd = fd, .events = POLLIN},
                              {.fd = self->supervisor.reports, .events = POLLIN},
                              {.fd = stop_event, .events = POLLIN}};
    poll(events, sizeof events / sizeof *events, clock_wait_until(until_ms));
    return events[0].revents != 0;
}

void pool_finish(job_pool *self) {
    pool_tend(self);
    while (self->busy_slots > 0 && !pool_is_cut_short(self)) {
        pool_wait(self, -1, UINT64_MAX);
        pool_tend(self);
    }
    if (signals_warm_stop_began() && count_running(self) > 0) {
        say("stopping %s", format_counted(count_running(self), "unfinished job").text);
    }
    /* A call's grace counts from the signal, and the calls below must wait for the jobs to stop. */
    self->caller.extra_grace_ms = JOBS_STOPPED_MS;
    for (size_t i = 0; i < self->settings->jobs; i++) {
        if (is_running(&self->slots[i])) {
            supervisor_stop_job(&self->supervisor, i);
        }
    }
    settle_ended_jobs(self); /* the slots whose calls were postponed get no further report */
    while (self->busy_slots > 0) {
        pool_wait(self, -1, UINT64_MAX);
        pool_tend(self);
    }
}

void pool_abandon(job_pool *self) {
    read_reports(self);
    for (size_t i = 0; i < self->settings->jobs; i++) {
        if (self->slots[i].state != SLOT_FREE) {
            vacate_slot(self, &self->slots[i], SEEN_SKIPPED);
        }
    }
}
