/* Reads and writes the record of a queue's state around each transaction, and keeps its clock and
 * its counts of entries. */
#include "queue/sqlite/state.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

enum {
    NUMBERS = sizeof(sn_queue_state) / sizeof(uint64_t),
    CLOCK_SLACK_US = 1000000,
    /* A worker that finds nothing to take writes that it has asked only this often. */
    SILENT_FOR_US = 10000000
};

seen_terms sn_state_policy(const sn_queue_state *state) {
    return (seen_terms){.order = (uint32_t)state->order,
                        .attempts = (uint32_t)state->attempts,
                        .backoff_ms = state->backoff_ms,
                        .lease_ms = state->lease_ms,
                        .max_waiting = state->max_waiting};
}

void sn_state_set_policy(sn_queue_state *state, const seen_terms *policy) {
    state->order = policy->order;
    state->attempts = policy->attempts;
    state->backoff_ms = policy->backoff_ms;
    state->lease_ms = policy->lease_ms;
    state->max_waiting = policy->max_waiting;
}

/* ---- The clock ---- */

/* Within one boot, the steady clock says how much time has really passed. It leaves out a suspend,
 * during which no worker could renew a lease. Across a boot there is only the wall clock. */
static void tell_time(sn_queue_state *state) {
    uint64_t steady = sn_steady_ns() / 1000;
    uint64_t reading = sn_unix_us() + state->offset;
    uint64_t now = reading;
    if (state->boot == sn_boot_id() && steady >= state->steady) {
        uint64_t expected = state->now + (steady - state->steady);
        now = now > expected + CLOCK_SLACK_US || now + CLOCK_SLACK_US < expected ? expected : now;
    }
    state->now = sn_max(now, state->now);
    state->offset += state->now - reading;
    state->boot = sn_boot_id();
    state->steady = steady;
}

uint64_t sn_state_stamp(sn_queue_state *state) {
    return state->stamp = sn_max(state->stamp + 1, state->now);
}

/* ---- Transactions ---- */

typedef struct request {
    sn_access access;
    bool replaces_state;
    sn_work_fn work;
    void *context;
    bool has_run;
    bool found_behind; /* it is the first to write after a power cut that undid writes */
} request;

static sn_queue_state new_state(const sn_backend *backend) {
    seen_terms policy = sn_backend_policy(backend);
    sn_queue_state state = {.ranked_by = policy.order, .asked_at = sn_unix_us()};
    sn_state_set_policy(&state, &policy);
    return state;
}

/* `*is_new` is set if there is no record. */
static seen_status read_state(sn_database *database, bool accepts_loss, sn_queue_state *state,
                              bool *is_new) {
    uint8_t bytes[sizeof *state];
    size_t size = sizeof bytes;
    SN_TRY(sn_sql_read_state(database, accepts_loss, bytes, &size));
    *is_new = size == 0;
    if (size != sizeof bytes) {
        return *is_new ? SEEN_OK : sn_queue_damaged(&database->base, "its state does not decode");
    }
    uint64_t numbers[NUMBERS];
    for (size_t i = 0; i < NUMBERS; i++) {
        numbers[i] = sn_get(bytes + 8 * i, 8);
    }
    memcpy(state, numbers, sizeof numbers);
    seen_terms policy = sn_state_policy(state);
    return state->now < UINT64_C(1) << 52
               ? sn_backend_note_policy(&database->base, &policy)
               : sn_queue_damaged(&database->base, "its clock does not decode");
}

static seen_status write_state(sn_database *database, const sn_queue_state *state) {
    uint64_t numbers[NUMBERS];
    memcpy(numbers, state, sizeof numbers);
    uint8_t bytes[sizeof *state];
    for (size_t i = 0; i < NUMBERS; i++) {
        sn_put(bytes + 8 * i, 8, numbers[i]);
    }
    return sn_sql_write_state(database, bytes, sizeof bytes);
}

static seen_status run_work(sn_database *database, void *context) {
    request *wanted = context;
    sn_transaction self = {.database = database};
    bool is_new = false;
    seen_status status = read_state(database, wanted->replaces_state, &self.state, &is_new);
    if (wanted->replaces_state && status == SEEN_ERR_FORMAT) {
        is_new = true;
    } else {
        SN_TRY(status);
    }
    if (is_new && wanted->access != SN_MAKING && !wanted->replaces_state) {
        return SEEN_OK;
    }
    if (is_new) {
        self.state = new_state(&database->base);
    }
    wanted->has_run = true;
    uint64_t written_at = self.state.now;
    tell_time(&self.state);
    wanted->found_behind = database->is_behind && wanted->access != SN_READING;
    self.state.was_undone |= database->is_behind;
    status = wanted->work(&self, wanted->context);
    sn_rows_free(&self.rows);
    SN_TRY(status);
    database->base.was_undone = self.state.was_undone != 0;
    bool is_silent =
        self.is_silent && !database->is_behind && self.state.now < written_at + SILENT_FOR_US;
    return wanted->access == SN_READING || is_silent ? SEEN_OK : write_state(database, &self.state);
}

/* The filter's mark goes up once the database has its state. While it is up, a database that is
 * missing or has no state has been lost, and only a repair makes another. */
seen_status sn_transact(sn_database *database, sn_access access, bool replaces_state,
                        sn_work_fn work, void *context) {
    sn_backend *backend = &database->base;
    bool is_marked = backend->store->queue_mark != 0;
    if (!is_marked && access == SN_MAKING) {
        SN_TRY(sn_queue_read_mark(backend, &is_marked));
    }
    request wanted = {access, replaces_state, work, context, false, false};
    if (is_marked && access != SN_READING) {
        wanted.access = replaces_state ? SN_MAKING : SN_WRITING;
    }
    SN_TRY(sn_database_run(database, wanted.access, run_work, &wanted));
    backend->rollbacks += wanted.found_behind && !replaces_state;
    if (is_marked && !wanted.has_run) {
        char what[SN_MESSAGE_SIZE];
        (void)snprintf(what, sizeof what,
                       "its database %s is missing or empty. If you moved or renamed the filter's "
                       "file, do the same with the files that end in .queue-%016" PRIx64 "*",
                       database->path, backend->id);
        return sn_queue_lost(backend, what);
    }
    return !is_marked && access == SN_MAKING ? sn_queue_mark(backend) : SEEN_OK;
}

/* ---- Entries ---- */

static void uncount(sn_transaction *self, const sn_row *old) {
    if (old != NULL && !old->is_damaged) {
        uint64_t *count = &self->state.entries[old->entry.state];
        *count -= *count > 0;
    }
}

seen_status sn_save_entry(sn_transaction *self, const sn_row *old, sn_hash hash,
                          const sn_entry *entry) {
    uncount(self, old);
    self->state.entries[entry->state]++;
    int64_t rank =
        entry->state == SN_WAITING ? sn_entry_rank(entry, (seen_order)self->state.order) : 0;
    return sn_sql_save(self->database, old, hash, entry, rank);
}

seen_status sn_delete_entry(sn_transaction *self, const sn_row *old) {
    uncount(self, old);
    return sn_sql_delete(self->database, old);
}

seen_status sn_expect_sound_rows(const sn_transaction *self) {
    for (size_t i = 0; i < self->rows.count; i++) {
        if (self->rows.rows[i].is_damaged) {
            return sn_queue_damaged(&self->database->base, "an entry does not decode");
        }
    }
    return SEEN_OK;
}

seen_status sn_fetch_entry(sn_transaction *self, sn_hash hash, const sn_row **row) {
    sn_rows_truncate(&self->rows, 0);
    SN_TRY(sn_sql_find(self->database, hash, &self->rows));
    *row = self->rows.count > 0 ? self->rows.rows : NULL;
    return sn_expect_sound_rows(self);
}
