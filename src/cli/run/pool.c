/* This file keeps the pool's slots, fills them, and makes the pool's calls to the store. */
#include "run/pool.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/signals.h"

enum {
    RENEWALS_PER_LEASE = 3
};

bool pool_init(job_pool *self, const settings *given, const heading *input_heading) {
    static const char *const descriptions[SPILL_KINDS] = {
        [SPILL_UNRECORDED] = "done but not recorded", [SPILL_UNFINISHED] = "left unfinished"};
    *self = (job_pool){
        .settings = given,
        .caller.target = cli_filter_for_worker(given, given->operands[0]),
        .lease_ms = given->lease_ms,
        .slots = calloc(given->jobs, sizeof(job_slot)),
        .asked = {.keys = calloc(given->jobs, sizeof(seen_item)), .answers = malloc(given->jobs)},
        .asked_tasks = calloc(given->jobs, sizeof(seen_task)),
        .asked_slots = calloc(given->jobs, sizeof(size_t)),
    };
    self->caller.target.asks_items = true;
    self->caller.target.uses_queue = given->queue;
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

bool pool_is_stopping(const job_pool *self) {
    return pool_is_cut_short(self) || signals_warm_stop_began();
}

bool pool_is_postponing(const job_pool *self) {
    return self->may_postpone && !pool_is_cut_short(self);
}

bool pool_has_postponed_calls(const job_pool *self) {
    return pool_is_postponing(self) && self->caller.target.outage.ongoing;
}

void pool_fail(job_pool *self, const char *what, int error) {
    if (!self->jobs_cannot_run) {
        say("cannot %s: %s", what, strerror(error));
    }
    self->jobs_cannot_run = true;
}

/* ---- Calling the store ---- */

/* Notes the policy that the last call on the queue went by. If the stored lease has changed, a call
 * that reached several masters may have used either lease, so the shorter one counts. */
static void learn_policy(job_pool *self) {
    seen_terms stored = {.size = sizeof stored};
    if (!self->settings->queue ||
        seen_get_queue_policy(self->caller.target.filter, &stored) != SEEN_OK) {
        return;
    }
    seen_terms given = given_policy(self->settings);
    uint64_t before_ms = self->stored_lease_ms > 0 ? self->stored_lease_ms : stored.lease_ms;
    self->stored_lease_ms = stored.lease_ms;
    self->lease_ms = given.lease_ms > 0 ? given.lease_ms : MIN(before_ms, stored.lease_ms);
    self->attempts = given.attempts > 0 ? given.attempts : stored.attempts;
}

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
    learn_policy(self);
}

void pool_try_call(job_pool *self, filter_call_fn call, void *context) {
    record_try(self, caller_try_call(&self->caller, call, context));
    cli_filter_refresh(&self->caller.target);
    learn_policy(self);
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

uint64_t pool_renewal_time(const job_pool *self, uint64_t leased_ms) {
    return leased_ms + 1 + self->lease_ms / RENEWALS_PER_LEASE;
}

/* A new lease may be shorter than those of the other slots, if the stored policy has changed. */
static void begin_lease(job_pool *self, job_slot *slot, uint64_t leased_ms) {
    uint64_t renewal_ms = pool_renewal_time(self, leased_ms);
    if (self->busy_slots == 1 || renewal_ms < self->next_renewal_ms) {
        self->next_renewal_ms = renewal_ms;
    }
    slot->lease_end_ms = leased_ms + self->lease_ms;
}

/* Copies `line`, the key and a line end into a free slot, and has the supervisor start the job.
 * `line` starts with the line of `input`. Returns NULL when out of memory. */
static job_slot *start_job(job_pool *self, seen_item line, const job_input *input,
                           uint64_t leased_ms) {
    char *memory = malloc(line.size + input->key.size + 1);
    if (memory == NULL) {
        pool_fail(self, "start a job", ENOMEM);
        pool_spill_unfinished(self, line);
        return NULL;
    }
    memcpy(memory, line.data, line.size);
    memcpy(memory + line.size, input->key.data, input->key.size);
    memory[line.size + input->key.size] = self->settings->line_end;
    size_t index = 0;
    while (self->slots[index].state != SLOT_FREE) {
        index++;
    }
    job_slot *slot = &self->slots[index];
    free(slot->memory);
    *slot = (job_slot){.state = SLOT_RUNNING,
                       .line = {memory, input->line.size},
                       .key = {memory + line.size, input->key.size},
                       .saved = {memory, line.size},
                       .memory = memory,
                       .attempt = input->attempt};
    parse_key(self, slot->key, slot->infohash);
    self->busy_slots++;
    begin_lease(self, slot, leased_ms);
    supervisor_start_job(&self->supervisor, index, input);
    return slot;
}

void pool_start_line(job_pool *self, seen_item line, seen_item key, char delimiter,
                     uint64_t leased_ms) {
    job_input input = {.line = without_line_end(line.data, line.size),
                       .key = key,
                       .attempt = 1,
                       .delimiter = delimiter};
    start_job(self, line, &input, leased_ms);
}

void pool_start_task(job_pool *self, const seen_task *task, uint64_t leased_ms) {
    job_slot *slot = find_slot_with_key(self, task->item);
    if (slot != NULL && (slot->state == SLOT_RUNNING || slot->state == SLOT_SUCCEEDED)) {
        /* This worker's earlier lease on the entry ran out, as it may in an outage. The same job
         * carries on, or is settled, under the new lease. */
        slot->attempt = task->attempt;
        slot->token = task->token;
        begin_lease(self, slot, leased_ms);
        return;
    }
    job_input input = {.line = task->payload,
                       .key = task->item,
                       .attempt = task->attempt,
                       .queue_id = self->caller.target.info.id};
    slot = start_job(self, task->payload, &input, leased_ms);
    if (slot != NULL) {
        /* The line to spill is the key, which `seen add` can take with no --field. A key that holds
         * a line end would be added as two other keys, so the queue must hand it out again. */
        bool is_one_line = memchr(slot->key.data, self->settings->line_end, slot->key.size) == NULL;
        slot->saved = (seen_item){slot->key.data, is_one_line ? slot->key.size + 1 : 0};
        slot->token = task->token;
    }
}

/* ---- Saving lines ---- */

/* This is the lines_fn for the busy slots of a pool. */
static void pass_busy_lines(const void *origin, text_fn take, void *context) {
    const job_pool *self = origin;
    for (size_t i = 0; i < self->settings->jobs; i++) {
        if (self->slots[i].state != SLOT_FREE) {
            take(context, self->slots[i].saved.data, self->slots[i].saved.size);
        }
    }
}

/* Spilled lines must stay in the journal until a message has named their file. A run that is cut
 * short names it at the end. A warm stop may take long, and end in SIGKILL, so it does so here. */
void pool_update_journal(job_pool *self) {
    if (pool_is_cut_short(self)) {
        return;
    }
    if (signals_warm_stop_began()) {
        journal_report_spill(&self->journal, SPILL_UNFINISHED);
    }
    journal_write(&self->journal, JOURNAL_SENT, pass_busy_lines, self);
}

void pool_spill_unfinished(job_pool *self, seen_item lines) {
    if (!self->input_keeps_lines) {
        journal_spill(&self->journal, SPILL_UNFINISHED, lines.data, lines.size);
    }
}
