/* Does for a queue in SQLite what offer.lua, change.lua and take.lua do in Redis. Each operation is
 * one transaction, which reads entries, changes them by the rules in entry.c, and writes them back.
 */
#include "queue/sqlite/rules.h"

#include "core/bytes.h"
#include "queue/sqlite/state.h"
#include "util/error.h"

enum {
    READ_AT_ONCE = 128, /* entries, each of which may have half a MiB */
    MORE_DROPPED = 128  /* how fast a queue shrinks to a bound that was lowered */
};

static seen_terms whole_terms(const sn_transaction *self, const seen_terms *terms) {
    seen_terms stored = sn_state_policy(&self->state);
    seen_terms whole = sn_terms_with_policy(terms, &stored);
    whole.order = stored.order;
    return whole;
}

static uint64_t count_unfinished(const sn_queue_state *state) {
    return state->entries[SN_WAITING] + state->entries[SN_DELAYED] + state->entries[SN_RUNNING] +
           state->entries[SN_SUSPECTED];
}

/* Reads the state's first entries whose times have come into `self->rows`. */
static seen_status read_due(sn_transaction *self, sn_entry_state state, uint64_t until,
                            size_t most) {
    sn_rows_truncate(&self->rows, 0);
    if (self->state.entries[state] > 0) {
        SN_TRY(sn_sql_first(self->database, state, until, most, &self->rows));
    }
    return sn_expect_sound_rows(self);
}

static seen_status delete_rows(sn_transaction *self) {
    for (size_t i = 0; i < self->rows.count; i++) {
        SN_TRY(sn_delete_entry(self, &self->rows.rows[i]));
    }
    return SEEN_OK;
}

static void count_failure(sn_queue_state *state, const sn_entry *entry) {
    state->failed++;
    state->given_up += entry->state == SN_GIVEN_UP;
}

/* Deletes the given-up entries that are neither among the last nor still resting. */
static seen_status trim_given_up(sn_transaction *self) {
    const sn_queue_state *state = &self->state;
    uint64_t rested = state->order == SEEN_HOTTEST ? state->now - SN_REST_US : UINT64_MAX;
    for (size_t deleted = 0;
         state->entries[SN_GIVEN_UP] > SN_LISTED_GIVEN_UP && deleted < (size_t)2 * SN_QUEUE_BATCH;
         deleted += READ_AT_ONCE) {
        uint64_t excess = state->entries[SN_GIVEN_UP] - SN_LISTED_GIVEN_UP;
        SN_TRY(read_due(self, SN_GIVEN_UP, rested, sn_min(excess, READ_AT_ONCE)));
        if (self->rows.count == 0) {
            break;
        }
        SN_TRY(delete_rows(self));
    }
    return SEEN_OK;
}

/* ---- Offering ---- */

static seen_status offer(sn_transaction *self, const seen_terms *terms, const sn_change *change,
                         const sn_row *old, seen_answer *answer) {
    sn_queue_state *state = &self->state;
    bool is_hottest = terms->order == SEEN_HOTTEST;
    sn_entry entry = old != NULL ? old->entry : (sn_entry){0};
    bool is_resting = entry.state == SN_GIVEN_UP && is_hottest && !change->forced &&
                      state->now < entry.time + SN_REST_US;
    if (entry.state == SN_UNRECORDED && !change->forced) {
        *answer = SEEN_OLD;
        return SEEN_OK;
    }
    if (old != NULL && change->if_absent && entry.state != SN_UNRECORDED) {
        *answer = SEEN_BUSY;
        state->offered++;
        return SEEN_OK;
    }
    if (old != NULL && (entry.state < SN_GIVEN_UP || is_resting)) {
        *answer = SEEN_BUSY;
        sn_entry_add_sighting(&entry, change->body, state->now);
        entry.priority = change->priority > entry.priority ? change->priority : entry.priority;
        if (change->forced && entry.state == SN_RUNNING) {
            entry.again = true;
            entry.heard = state->now + 1000 * change->delay_ms;
        }
    } else if (is_hottest || count_unfinished(state) < terms->max_waiting) {
        *answer = SEEN_NEW;
        uint64_t now = sn_state_stamp(state);
        entry = sn_entry_new(change->body, now);
        entry.priority = change->priority;
        sn_entry_make_due(&entry, now + 1000 * change->delay_ms, now);
    } else {
        *answer = SEEN_SKIPPED;
        state->refused++;
        return SEEN_OK;
    }
    entry.forced |= change->forced;
    state->offered++;
    return sn_save_entry(self, old, change->hash, &entry);
}

/* Drops up to `*count` of the last entries of a state, and lowers `*count` by their number. */
static seen_status drop_last(sn_transaction *self, sn_entry_state state, uint64_t *count) {
    while (*count > 0 && self->state.entries[state] > 0) {
        sn_rows_truncate(&self->rows, 0);
        SN_TRY(sn_sql_last(self->database, state, sn_min(*count, READ_AT_ONCE), &self->rows));
        SN_TRY(sn_expect_sound_rows(self));
        if (self->rows.count == 0) {
            break;
        }
        *count -= self->rows.count;
        self->state.dropped += self->rows.count;
        SN_TRY(delete_rows(self));
    }
    return SEEN_OK;
}

/* Delayed entries may fill only half of the bound, or they would leave no room for what can be
 * taken now. */
static seen_status drop_coldest(sn_transaction *self, uint64_t bound, size_t offers) {
    uint64_t size = count_unfinished(&self->state);
    uint64_t excess = sn_min(size - sn_min(size, bound), offers + MORE_DROPPED);
    uint64_t delayed = self->state.entries[SN_DELAYED];
    delayed = sn_min(excess, delayed - sn_min(delayed, bound - bound / 2));
    excess -= delayed;
    SN_TRY(drop_last(self, SN_DELAYED, &delayed));
    return drop_last(self, SN_WAITING, &excess);
}

/* ---- Changing ---- */

/* One call of the backend's `apply`. */
typedef struct change_batch {
    const sn_changes *request;
    seen_terms terms;
    seen_answer answers[SN_QUEUE_BATCH]; /* valid only once the transaction is committed */
} change_batch;

static bool is_held(const sn_row *old, const sn_change *change) {
    return old != NULL && old->entry.state == SN_RUNNING && old->entry.token == change->token;
}

/* Extends, fails or puts back a task that is held. */
static seen_status change_task(sn_transaction *self, sn_action action, const seen_terms *terms,
                               const sn_row *old) {
    uint64_t now = self->state.now;
    sn_entry entry = old->entry;
    if (action == SN_EXTEND) {
        entry.time = now + 1000 * terms->lease_ms;
    } else if (action == SN_FAIL) {
        entry.deaths = 0;
        sn_entry_fail(&entry, terms, sn_reason_of(terms), sn_state_stamp(&self->state), now);
        count_failure(&self->state, &entry);
    } else {
        sn_entry_put_back(&entry, now + 1000 * terms->delay_ms, now);
    }
    return sn_save_entry(self, old, old->hash, &entry);
}

/* The task that is done may be an older one, which says nothing of an entry that was forced since.
 * A caller that has no token speaks for the task that is running. */
static bool outlives_done(const sn_row *old, const sn_change *change) {
    return old != NULL && old->entry.forced &&
           (old->entry.token == 0 || (change->token != old->entry.token && change->token != 0));
}

static seen_status finish(sn_transaction *self, sn_action action, const sn_change *change,
                          const sn_row *old) {
    if (outlives_done(old, change)) {
        return SEEN_OK;
    }
    self->state.done += old != NULL && old->entry.state != SN_UNRECORDED;
    if (old != NULL && old->entry.again) {
        sn_entry entry = old->entry;
        sn_entry_start_afresh(&entry, self->state.now);
        entry.token = 0;
        entry.reason.size = 0;
        return sn_save_entry(self, old, change->hash, &entry);
    }
    if (action == SN_KEEP) {
        sn_entry entry = sn_entry_new(change->body, self->state.now);
        entry.state = SN_UNRECORDED;
        return sn_save_entry(self, old, change->hash, &entry);
    }
    return old != NULL ? sn_delete_entry(self, old) : SEEN_OK;
}

static seen_status retry(sn_transaction *self, const sn_row *old) {
    sn_entry entry = old->entry;
    if (entry.state == SN_GIVEN_UP) {
        entry.attempts = 0;
        entry.heard = self->state.now;
    }
    sn_entry_make_due(&entry, entry.deaths == 0 ? sn_state_stamp(&self->state) : self->state.now,
                      UINT64_MAX);
    return sn_save_entry(self, old, old->hash, &entry);
}

static seen_status apply_one(sn_transaction *self, const change_batch *batch,
                             const sn_change *change, seen_answer *answer) {
    const sn_row *old;
    SN_TRY(sn_fetch_entry(self, change->hash, &old));
    sn_action action = batch->request->action;
    uint32_t chosen =
        old != NULL ? sn_entry_public_state(&old->entry, self->state.now) & batch->request->states
                    : 0;
    *answer = SEEN_YOURS;
    if (action == SN_OFFER) {
        return offer(self, &batch->terms, change, old, answer);
    }
    if (action == SN_DONE || action == SN_KEEP) {
        return finish(self, action, change, old);
    }
    if (action == SN_DISCARD && old != NULL && old->entry.forced) {
        return is_held(old, change) ? change_task(self, SN_PUT_BACK, &batch->terms, old) : SEEN_OK;
    }
    if (action == SN_DISCARD || (action == SN_REMOVE && chosen != 0)) {
        return old != NULL ? sn_delete_entry(self, old) : SEEN_OK;
    }
    if (action == SN_RETRY_NOW && (chosen & (SEEN_DELAYED | SEEN_GIVEN_UP)) != 0) {
        return retry(self, old);
    }
    if (action != SN_RETRY_NOW && action != SN_REMOVE && is_held(old, change)) {
        return change_task(self, action, &batch->terms, old);
    }
    bool has_failed_before = action == SN_FAIL && old != NULL && old->entry.token == change->token;
    *answer = has_failed_before ? SEEN_YOURS : SEEN_BUSY;
    return SEEN_OK;
}

static seen_status apply_all(sn_transaction *self, void *context) {
    change_batch *batch = context;
    const sn_changes *request = batch->request;
    batch->terms = whole_terms(self, request->terms);
    for (size_t i = 0; i < request->count; i++) {
        SN_TRY(apply_one(self, batch, &request->changes[i], &batch->answers[i]));
    }
    if (request->action == SN_OFFER && batch->terms.order == SEEN_HOTTEST) {
        return drop_coldest(self, batch->terms.max_waiting, request->count);
    }
    return request->action == SN_FAIL ? trim_given_up(self) : SEEN_OK;
}

seen_status sn_sqlite_apply_changes(sn_backend *backend, const sn_changes *request) {
    change_batch batch;
    batch.request = request;
    memset(batch.answers, sn_answer_with_no_queue(request->action), request->count);
    SN_TRY(sn_transact(sn_database_of(backend),
                       sn_action_stores(request->action) ? SN_MAKING : SN_WRITING, false, apply_all,
                       &batch));
    for (size_t i = 0; i < request->count; i++) {
        *request->changes[i].answer = batch.answers[i];
    }
    return SEEN_OK;
}

/* ---- Taking ---- */

/* Ends a bounded number of attempts whose leases have run out, and lets as many delayed entries
 * wait.
 */
static seen_status move_due_entries(sn_transaction *self, const seen_terms *terms) {
    uint64_t now = self->state.now;
    SN_TRY(read_due(self, SN_RUNNING, now, READ_AT_ONCE));
    bool has_expired = self->rows.count > 0;
    for (const sn_row *old = self->rows.rows; old != self->rows.rows + self->rows.count; old++) {
        sn_entry entry = old->entry;
        if (sn_entry_expire(&entry, terms, now)) {
            count_failure(&self->state, &entry);
        }
        SN_TRY(sn_save_entry(self, old, old->hash, &entry));
    }
    SN_TRY(has_expired ? trim_given_up(self) : SEEN_OK);
    SN_TRY(read_due(self, SN_DELAYED, now, READ_AT_ONCE));
    for (const sn_row *old = self->rows.rows; old != self->rows.rows + self->rows.count; old++) {
        sn_entry entry = old->entry;
        entry.state = SN_WAITING;
        SN_TRY(sn_save_entry(self, old, old->hash, &entry));
    }
    self->is_silent &= !has_expired && self->rows.count == 0;
    return SEEN_OK;
}

/* Reads the entries to start into `self->rows`. Only one worker at a time is asked to make room,
 * and it keeps that role for a lease's time after each suspect that it takes. */
static seen_status choose(sn_transaction *self, sn_take *take, uint64_t lease_end) {
    sn_queue_state *state = &self->state;
    SN_TRY(read_due(self, SN_SUSPECTED, state->now, 2));
    take->has_suspects = self->rows.count > 0;
    if (take->mode == SN_TAKE_ALONE) {
        state->drain_until = self->rows.count > 1 ? lease_end : 0;
        sn_rows_truncate(&self->rows, 1);
        return SEEN_OK;
    }
    if (take->mode == SN_VOLUNTEER && take->has_suspects && state->now >= state->drain_until) {
        state->drain_until = lease_end;
        take->must_make_room = true;
    }
    return read_due(self, SN_WAITING, UINT64_MAX, sn_min(take->most, READ_AT_ONCE));
}

/* One call of the backend's `take`. */
typedef struct take_request {
    sn_take *take;
    uint64_t last_token;
    uint64_t given_up;
} take_request;

static seen_status start_rows(sn_transaction *self, take_request *request, uint64_t lease_end) {
    for (size_t i = 0; i < self->rows.count && request->take->most > 0; i++) {
        const sn_row *old = &self->rows.rows[i];
        sn_entry entry = old->entry;
        sn_entry_start(&entry, ++request->last_token, lease_end);
        SN_TRY(sn_save_entry(self, old, old->hash, &entry));
        sn_taken task = sn_task_of(old->hash, &entry);
        SN_TRY(sn_give_task(request->take, &task));
    }
    return SEEN_OK;
}

static seen_status take_rows(sn_transaction *self, void *context) {
    take_request *request = context;
    sn_take *take = request->take;
    seen_terms terms = whole_terms(self, take->terms);
    uint64_t lease_end = self->state.now + 1000 * terms.lease_ms;
    uint64_t given_up_before = self->state.given_up;
    self->is_silent = true;
    do {
        SN_TRY(move_due_entries(self, &terms));
        SN_TRY(choose(self, take, lease_end));
        self->is_silent &= self->rows.count == 0 && !take->must_make_room;
        SN_TRY(start_rows(self, request, lease_end));
    } while (take->most > 0 && self->rows.count == READ_AT_ONCE);
    self->state.asked_at = self->state.now;
    take->has_unrecorded = self->state.entries[SN_UNRECORDED] > 0;
    request->given_up = self->state.given_up - given_up_before;
    return SEEN_OK;
}

seen_status sn_sqlite_take(sn_backend *backend, sn_take *take) {
    take_request request = {take, take->first_token, 0};
    seen_status status =
        sn_transact(sn_database_of(backend), SN_WRITING, false, take_rows, &request);
    take->was_undone = status != SEEN_OK;
    backend->given_up_for_deaths += take->was_undone ? 0 : request.given_up;
    return status;
}
