/* This file takes each slot through the states below. pool.h says what the store is told when. */
#include "run/pool.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/signals.h"
#include "input/hashes.h"

enum {
    RENEWALS_PER_LEASE = 3,
    REMINDER_MS = 60000,
    JOBS_STOPPED_MS = STOP_GRACE_MS + 1000 /* this long after a stop signal, every job has ended */
};

typedef enum slot_state {
    SLOT_FREE,
    /* In these three states the job is still running. */
    SLOT_RUNNING,
    SLOT_RUNNING_UNLEASED, /* the line has been recorded meanwhile, so there is no lease to renew */
    SLOT_LEASE_LOST,       /* the job is being stopped, because another worker has the line now */
    /* In these three states the job has ended, and the store has yet to be told. */
    SLOT_SUCCEEDED,
    SLOT_FAILED,
    SLOT_UNFINISHED /* it was stopped, or failed through no fault of its line */
} slot_state;

typedef struct job_slot {
    slot_state state;
    seen_item line; /* what to spill and to journal, with its line end */
    seen_item key;
    char *memory;                        /* holds the text of `line` and `key` */
    uint8_t infohash[RAW_INFOHASH_SIZE]; /* the key parsed, in a filter of infohashes */
    uint64_t lease_end_ms;               /* the lease surely lasts until this time */
    uint32_t attempt;
    uint64_t token; /* a task's token, which proves to the queue that the task is this worker's */
} job_slot;

bool pool_init(job_pool *self, const settings *given, const heading *input_heading) {
    static const char *const descriptions[SPILL_KINDS] = {
        [SPILL_UNRECORDED] = "done but not recorded", [SPILL_UNFINISHED] = "left unfinished"};
    *self = (job_pool){
        .settings = given,
        .caller.target = cli_filter_for_worker(given, given->operands[0]),
        .slots = calloc(given->jobs, sizeof(job_slot)),
        .asked = {.keys = calloc(given->jobs, sizeof(seen_item)), .answers = malloc(given->jobs)},
        .asked_tasks = calloc(given->jobs, sizeof(seen_task)),
        .asked_slots = calloc(given->jobs, sizeof(size_t)),
    };
    self->caller.target.asks_items = true;
    journal_init(&self->journal, given, input_heading, descriptions);
    if (self->slots == NULL || self->asked.keys == NULL || self->asked.answers == NULL ||
        self->asked_tasks == NULL || self->asked_slots == NULL) {
        say("out of memory");
        return false;
    }
    return true;
}

void pool_free(job_pool *self) {
    for (size_t i = 0; self->slots != NULL && i < self->settings->jobs; i++) {
        free(self->slots[i].memory);
    }
    free(self->slots);
    free(self->asked.keys);
    free(self->asked.answers);
    free(self->asked_tasks);
    free(self->asked_slots);
}

bool pool_is_cut_short(const job_pool *self) {
    return self->store_failed || self->jobs_cannot_run || signals_received() != 0;
}

bool pool_is_postponing(const job_pool *self) {
    return self->may_postpone && !pool_is_cut_short(self);
}

static bool has_postponed_calls(const job_pool *self) {
    return pool_is_postponing(self) && self->caller.target.outage.ongoing;
}

void pool_fail(job_pool *self, const char *what, int error) {
    if (!self->jobs_cannot_run) {
        say("cannot %s: %s", what, strerror(error));
    }
    self->jobs_cannot_run = true;
}

static bool is_running(const job_slot *slot) {
    return slot->state == SLOT_RUNNING || slot->state == SLOT_RUNNING_UNLEASED ||
           slot->state == SLOT_LEASE_LOST;
}

static message line_for_message(const job_slot *slot) {
    seen_item line = without_line_end(slot->line.data, slot->line.size);
    return message_of("%.*s", (int)line.size, (const char *)line.data);
}

/* ---- Calling the store ---- */

static void record_try(job_pool *self, try_result result) {
    self->store_failed = result == TRY_FAILED;
    if (result != TRY_SUCCEEDED) {
        self->call_was_postponed = true;
    }
}

/* Once the store has failed, nothing waits for it again. But a worker that was postponing calls
 * does not wait for a master that is down, so it can still tell the other masters of their jobs. */
void pool_ask(job_pool *self, const filter_request *request, batch *lines) {
    cli_filter *target = &self->caller.target;
    bool skips_dead_masters = self->may_postpone && target->postpones && target->outage.ongoing;
    if (lines->count == 0 || (self->store_failed && !skips_dead_masters)) {
        memset(lines->answers, SEEN_SKIPPED, lines->count);
        return;
    }
    if (self->store_failed) {
        caller_try_quietly(&self->caller, request, lines);
    } else if (pool_is_postponing(self)) {
        record_try(self, caller_try(&self->caller, request, lines));
    } else {
        self->store_failed = !caller_ask(&self->caller, request, lines);
    }
    cli_filter_refresh(target);
}

void pool_try_call(job_pool *self, filter_call_fn call, void *context) {
    record_try(self, caller_try_call(&self->caller, call, context));
    cli_filter_refresh(&self->caller.target);
}

seen_terms retry_policy_of(const settings *given) {
    return (seen_terms){.size = sizeof(seen_terms),
                        .attempts = (uint32_t)given->attempts,
                        .backoff_ms = given->backoff_ms,
                        .lease_ms = given->lease_ms};
}

/* Returns the request that renews or settles the slots in `state`, as the table in pool.h shows. */
static filter_request request_for(const job_pool *self, slot_state state) {
    const settings *given = self->settings;
    filter_request request = {.terms = retry_policy_of(given),
                              .tasks = given->queue ? self->asked_tasks : NULL};
    if (state == SLOT_RUNNING) {
        request.verb = given->queue ? SEEN_VERB_EXTEND : SEEN_VERB_CLAIM;
        request.duration_ms = given->lease_ms;
    } else if (state == SLOT_SUCCEEDED) {
        request.verb = given->queue ? SEEN_VERB_DONE : SEEN_VERB_ADD;
    } else if (state == SLOT_FAILED) {
        request.verb = given->queue ? SEEN_VERB_FAIL : SEEN_VERB_RELEASE;
        request.duration_ms = given->cooldown_ms;
    } else {
        request.verb = given->queue ? SEEN_VERB_PUT_BACK : SEEN_VERB_RELEASE;
    }
    return request;
}

/* Makes one call about all the slots in `state`, and leaves the result in `asked` and
 * `asked_slots`. The answers are never guessed, so that no success passes for recorded. */
static void ask_about_slots(job_pool *self, slot_state state) {
    size_t count = 0;
    for (size_t i = 0; i < self->settings->jobs; i++) {
        const job_slot *slot = &self->slots[i];
        if (slot->state == state) {
            self->asked_slots[count] = i;
            self->asked_tasks[count] = (seen_task){.item = slot->key, .token = slot->token};
            self->asked.keys[count++] = slot->key;
        }
    }
    self->asked.count = count;
    filter_request request = request_for(self, state);
    pool_ask(self, &request, &self->asked);
}

/* ---- Renewing leases ---- */

static void schedule_renewal(job_pool *self, uint64_t leased_ms) {
    self->next_renewal_ms = leased_ms + 1 + self->settings->lease_ms / RENEWALS_PER_LEASE;
}

/* Renews the leases of the running jobs, and stops each job whose line another worker has taken. */
static void renew_leases(job_pool *self) {
    uint64_t asked_ms = clock_ms();
    schedule_renewal(self, asked_ms);
    ask_about_slots(self, SLOT_RUNNING);
    self->renewal_was_missed = false;
    for (size_t i = 0; i < self->asked.count; i++) {
        job_slot *slot = &self->slots[self->asked_slots[i]];
        seen_answer answer = self->asked.answers[i];
        if (is_unanswered(answer)) {
            self->renewal_was_missed = true;
        } else if (answer == SEEN_OLD && clock_ms() < slot->lease_end_ms) {
            /* No other job can have run under this lease, so this is a false positive or an add. */
            slot->state = SLOT_RUNNING_UNLEASED;
        } else if (answer == SEEN_OLD || answer == SEEN_BUSY) {
            say("stopping a job whose lease has passed to another worker: %s",
                line_for_message(slot).text);
            slot->state = SLOT_LEASE_LOST;
            supervisor_stop_job(&self->supervisor, self->asked_slots[i]);
        } else {
            slot->lease_end_ms = asked_ms + self->settings->lease_ms;
        }
    }
}

/* ---- Starting jobs ---- */

/* Fills in `infohash` and returns true if the filter's keys are infohashes. One infohash has
 * several spellings, so such keys are compared in this form. An invalid key gives zeros. */
static bool parse_key(const job_pool *self, seen_item key, uint8_t infohash[RAW_INFOHASH_SIZE]) {
    if (self->caller.target.info.type != SEEN_TYPE_INFOHASH) {
        return false;
    }
    memset(infohash, 0, RAW_INFOHASH_SIZE);
    (void)seen_parse_infohash(key.data, key.size, infohash);
    return true;
}

static job_slot *find_slot_with_key(const job_pool *self, seen_item key) {
    uint8_t infohash[RAW_INFOHASH_SIZE];
    bool compares_infohashes = parse_key(self, key, infohash);
    for (size_t i = 0; i < self->settings->jobs; i++) {
        job_slot *slot = &self->slots[i];
        if (slot->state == SLOT_FREE) {
            continue;
        }
        if (compares_infohashes
                ? memcmp(slot->infohash, infohash, RAW_INFOHASH_SIZE) == 0
                : slot->key.size == key.size && memcmp(slot->key.data, key.data, key.size) == 0) {
            return slot;
        }
    }
    return NULL;
}

bool pool_has_key(const job_pool *self, seen_item key) {
    return find_slot_with_key(self, key) != NULL;
}

/* Copies `line` and the key into a free slot, and has the supervisor start the job. */
static void start_job(job_pool *self, seen_item line, const job_input *input, uint64_t token,
                      uint64_t leased_ms) {
    char *memory = malloc(line.size + input->key.size);
    if (memory == NULL) {
        pool_fail(self, "start a job", ENOMEM);
        pool_spill_unfinished(self, line);
        return;
    }
    memcpy(memory, line.data, line.size);
    memcpy(memory + line.size, input->key.data, input->key.size);
    size_t index = 0;
    while (self->slots[index].state != SLOT_FREE) {
        index++;
    }
    job_slot *slot = &self->slots[index];
    free(slot->memory);
    *slot = (job_slot){.state = SLOT_RUNNING,
                       .line = {memory, line.size},
                       .key = {memory + line.size, input->key.size},
                       .memory = memory,
                       .lease_end_ms = leased_ms + self->settings->lease_ms,
                       .attempt = input->attempt,
                       .token = token};
    parse_key(self, slot->key, slot->infohash);
    if (self->busy_slots == 0) {
        schedule_renewal(self, leased_ms);
    }
    self->busy_slots++;
    supervisor_start_job(&self->supervisor, index, input);
}

void pool_start_line(job_pool *self, seen_item line, seen_item key, char delimiter,
                     uint64_t leased_ms) {
    job_input input = {.line = without_line_end(line.data, line.size),
                       .key = key,
                       .attempt = 1,
                       .delimiter = delimiter};
    start_job(self, line, &input, 0, leased_ms);
}

void pool_start_task(job_pool *self, const seen_task *task, uint64_t leased_ms) {
    job_slot *slot = find_slot_with_key(self, task->item);
    if (slot != NULL && (slot->state == SLOT_RUNNING || slot->state == SLOT_SUCCEEDED)) {
        /* This worker's earlier lease on the entry ran out, as it may in an outage. The same job
         * carries on, or is settled, under the new lease. */
        slot->attempt = task->attempt;
        slot->token = task->token;
        return;
    }
    /* The line to spill is the key, which `seen add` can take with no --field. */
    char line[SEEN_MAX_PAYLOAD + 1];
    memcpy(line, task->item.data, task->item.size);
    line[task->item.size] = self->settings->line_end;
    job_input input = {.line = task->payload, .key = task->item, .attempt = task->attempt};
    start_job(self, (seen_item){line, task->item.size + 1}, &input, task->token, leased_ms);
}

/* This is the lines_fn for the busy slots of a pool. */
static void pass_busy_lines(const void *origin, text_fn take, void *context) {
    const job_pool *self = origin;
    for (size_t i = 0; i < self->settings->jobs; i++) {
        if (self->slots[i].state != SLOT_FREE) {
            take(context, self->slots[i].line.data, self->slots[i].line.size);
        }
    }
}

/* At an early end, spilled lines must stay in the journal until a message has named their file. */
void pool_update_journal(job_pool *self) {
    if (!pool_is_cut_short(self)) {
        journal_write(&self->journal, JOURNAL_SENT, pass_busy_lines, self);
    }
}

/* ---- Settling slots ---- */

void pool_spill_unfinished(job_pool *self, seen_item lines) {
    if (!self->input_keeps_lines) {
        journal_spill(&self->journal, SPILL_UNFINISHED, lines.data, lines.size);
    }
}

/* Counts how a slot's job ended, spills its line if that would be lost, and frees the slot. The
 * slot's memory stays until the slot is reused, since an abandoned call may still read it. */
static void vacate_slot(job_pool *self, job_slot *slot, bool store_was_told) {
    if (slot->state == SLOT_SUCCEEDED) {
        self->counts.done++;
        if (!store_was_told) {
            self->counts.unrecorded++;
            journal_spill(&self->journal, SPILL_UNRECORDED, slot->line.data, slot->line.size);
        }
    } else if (slot->state == SLOT_FAILED) {
        self->counts.failed++;
    } else if (slot->state == SLOT_LEASE_LOST) {
        self->counts.skipped++;
    } else {
        self->counts.unfinished++;
        pool_spill_unfinished(self, slot->line);
    }
    slot->state = SLOT_FREE;
    self->busy_slots--;
}

/* The queue has answered SEEN_YOURS for a job that ended. For a failure, that means that it counted
 * the attempt. For a success, it means that the filter is full, so the queue keeps the item. */
static void handle_yours_from_queue(job_pool *self, const job_slot *slot) {
    if (slot->state == SLOT_FAILED && slot->attempt >= self->settings->attempts) {
        self->counts.given_up++;
    }
    if (slot->state == SLOT_SUCCEEDED && !self->filter_was_full) {
        say("warning: %s has no room, so its queue keeps the items that are done until it has",
            redacted(self->caller.target.address).text);
        self->filter_was_full = true;
    }
}

/* Tells the store of the slots in `state`, and frees them, except those whose call is postponed. */
static void settle_slots(job_pool *self, slot_state state) {
    ask_about_slots(self, state);
    for (size_t i = 0; i < self->asked.count; i++) {
        job_slot *slot = &self->slots[self->asked_slots[i]];
        if (self->settings->queue && self->asked.answers[i] == SEEN_YOURS) {
            handle_yours_from_queue(self, slot);
        }
        bool store_was_told = !is_unanswered(self->asked.answers[i]);
        if (store_was_told || !has_postponed_calls(self)) {
            vacate_slot(self, slot, store_was_told);
        }
    }
}

static void settle_ended_jobs(job_pool *self) {
    settle_slots(self, SLOT_SUCCEEDED);
    settle_slots(self, SLOT_FAILED);
    settle_slots(self, SLOT_UNFINISHED);
    /* In a long outage every success adds a line, so the file is named at most once a minute. */
    if (clock_ms() >= self->next_reminder_ms &&
        journal_report_spill(&self->journal, SPILL_UNRECORDED)) {
        self->next_reminder_ms = clock_ms() + REMINDER_MS;
    }
    pool_update_journal(self);
}

/* ---- Reading the supervisor's reports ---- */

/* Returns the state for a job that could not be started. It has failed if its line is to blame, or
 * if the line chooses the program. Any other cause would fail every job, so it ends the run. */
static slot_state judge_failed_start(job_pool *self, const job_slot *slot, int error) {
    const char *program = self->settings->operands[1];
    bool is_whole_command_line = error == ENOENT && strchr(program, ' ') != NULL;
    if (error == E2BIG || error == EILSEQ || (has_placeholder(program) && !is_whole_command_line)) {
        say("%s, so no job for '%s'", error == EILSEQ ? LINE_HOLDS_NUL : strerror(error),
            line_for_message(slot).text);
        return SLOT_FAILED;
    }
    bool is_first_failure = !self->jobs_cannot_run;
    pool_fail(self, message_of("run '%s'", redacted(program).text).text, error);
    if (is_whole_command_line && is_first_failure) {
        say("no shell reads the command, so give its words as separate arguments");
    }
    return SLOT_UNFINISHED;
}

/* Returns the state for a job that did not succeed. A line gets no cooldown, and loses no attempt,
 * for a failure that is not its fault. */
static slot_state judge_failure(job_pool *self, const job_slot *slot, const job_report *report) {
    if (report->end == JOB_STOPPED) {
        return SLOT_UNFINISHED;
    }
    if (report->end == JOB_NOT_STARTED) {
        return judge_failed_start(self, slot, report->error);
    }
    if (report->end == JOB_FAILED && signals_received() != 0) {
        return SLOT_UNFINISHED; /* a service manager or a shutdown signals the jobs too */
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
            vacate_slot(self, slot, true); /* there is no lease to release */
        } else {
            slot->state = judge_failure(self, slot, &report);
        }
        any_ended = true;
    }
    return any_ended;
}

/* The jobs die with the supervisor, and no report of them will come. */
static void handle_dead_supervisor(job_pool *self) {
    for (size_t i = 0; i < self->settings->jobs; i++) {
        if (is_running(&self->slots[i])) {
            self->slots[i].state = SLOT_UNFINISHED;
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

void pool_tend(job_pool *self) {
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
    if (has_postponed_calls(self) && clock_ms() >= self->next_catch_up_ms) {
        catch_up(self);
    }
}

bool pool_wait(const job_pool *self, int fd, uint64_t until_ms) {
    if (has_postponed_calls(self)) {
        until_ms = MIN(until_ms, self->next_catch_up_ms);
    }
    if (self->busy_slots > 0) {
        until_ms = MIN(until_ms, self->next_renewal_ms);
    }
    struct pollfd events[] = {{.fd = fd, .events = POLLIN},
                              {.fd = self->supervisor.reports, .events = POLLIN}};
    poll(events, 2, clock_wait_until(until_ms));
    return events[0].revents != 0;
}

void pool_finish(job_pool *self) {
    pool_tend(self);
    while (self->busy_slots > 0 && !pool_is_cut_short(self)) {
        pool_wait(self, -1, UINT64_MAX);
        pool_tend(self);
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
            vacate_slot(self, &self->slots[i], false);
        }
    }
}
