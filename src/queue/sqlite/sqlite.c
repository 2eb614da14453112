/* The backend for a queue in SQLite. This file has its table, and the work on the whole queue.
 *
 *   rules.c     offering, changing and taking entries
 *   state.c     the policy, the clock and the counts, which each transaction reads and writes
 *   table.c     how entries are stored and found
 *   names.c     the index of their names
 *   database.c  the database's connection, its transactions and its checkpoints
 *   files.c     its files and their permissions
 *   salvage.c   what a repair reads from a damaged database
 *   turn.c      the order in which its writers get to write */
#include "queue/sqlite/sqlite.h"

#include <inttypes.h>
#include <unistd.h>

#include "core/bytes.h"
#include "queue/sqlite/rules.h"
#include "queue/sqlite/salvage.h"
#include "queue/sqlite/state.h"
#include "util/error.h"

enum {
    PAGE = 256,
    MOST_PRIORITIES = 16 /* that are looked at for the oldest entry; the lowest wait longest */
};

/* ---- Counting ---- */

/* An entry is waiting if its time has come, whether it was due then or its lease ended then. */
static seen_status count_rows(sn_transaction *self, void *context) {
    seen_queue_info *info = context;
    const sn_queue_state *state = &self->state;
    *info = (seen_queue_info){.waiting = state->entries[SN_WAITING],
                              .unrecorded = state->entries[SN_UNRECORDED],
                              .offered = state->offered,
                              .refused = state->refused,
                              .dropped = state->dropped,
                              .done = state->done,
                              .failed = state->failed,
                              .given_up = state->given_up,
                              .idle_ms = (state->now - sn_min(state->now, state->asked_at)) / 1000,
                              .bytes = sn_database_size(self->database)};
    uint64_t oldest = state->now;
    SN_TRY(sn_sql_oldest_waiting(self->database, state->order == SEEN_HOTTEST ? 1 : MOST_PRIORITIES,
                                 &oldest));
    for (sn_entry_state timed = SN_DELAYED; timed <= SN_SUSPECTED; timed++) {
        uint64_t due = 0;
        uint64_t earliest = oldest;
        if (state->entries[timed] > 0) {
            SN_TRY(sn_sql_count_due(self->database, timed, state->now, &due, &earliest));
        }
        info->waiting += due;
        *(timed == SN_RUNNING ? &info->running : &info->delayed) +=
            state->entries[timed] - sn_min(due, state->entries[timed]);
        oldest = sn_min(oldest, earliest);
    }
    info->oldest_ms = (state->now - oldest) / 1000;
    return SEEN_OK;
}

static seen_status count_entries(sn_backend *backend, seen_queue_info *info) {
    return sn_transact(sn_database_of(backend), SN_READING, false, count_rows, info);
}

/* ---- Listing ---- */

typedef struct listing {
    const sn_change *changes; /* to find, or else NULL for a page */
    size_t count;
    sn_entry_state state;
    sn_cursor *cursor;
    sn_rows *rows;
} listing;

static seen_status read_listing(sn_transaction *self, void *context) {
    const listing *list = context;
    size_t first = list->rows->count;
    if (list->changes == NULL) {
        SN_TRY(sn_sql_page(self->database, list->state, list->cursor, PAGE, list->rows));
    }
    for (size_t i = 0; list->changes != NULL && i < list->count; i++) {
        SN_TRY(sn_sql_find(self->database, list->changes[i].hash, list->rows));
    }
    return sn_rows_publish(list->rows, first, self->state.now, (int64_t)self->state.offset)
               ? SEEN_OK
               : sn_queue_damaged(&self->database->base, "an entry does not decode");
}

static seen_status find_entries(sn_backend *backend, const sn_change *changes, size_t count,
                                sn_rows *rows) {
    SN_TRY(sn_transact(sn_database_of(backend), SN_READING, false, read_listing,
                       &(listing){.changes = changes, .count = count, .rows = rows}));
    sn_answer_changes(changes, count, SEEN_YOURS);
    return SEEN_OK;
}

static seen_status list_entries(sn_backend *backend, sn_entry_state state, sn_cursor *cursor,
                                sn_rows *rows) {
    cursor->is_at_end = true; /* it stays so if there is no queue */
    return sn_transact(sn_database_of(backend), SN_READING, false, read_listing,
                       &(listing){.state = state, .cursor = cursor, .rows = rows});
}

/* ---- Filling a copy ---- */

static seen_status put_rows(sn_transaction *self, void *context) {
    const sn_rows *list = context;
    for (const sn_row *row = list->rows; row != list->rows + list->count; row++) {
        sn_entry entry = row->entry;
        entry.time += self->state.offset;
        entry.heard += self->state.offset;
        const sn_row *old;
        SN_TRY(sn_fetch_entry(self, row->hash, &old));
        SN_TRY(sn_save_entry(self, old, row->hash, &entry));
    }
    return SEEN_OK;
}

static seen_status put_entries(sn_backend *backend, const sn_row *rows, size_t count) {
    return sn_transact(sn_database_of(backend), SN_MAKING, false, put_rows,
                       &(sn_rows){.rows = (sn_row *)rows, .count = count});
}

static seen_status replace_totals(sn_transaction *self, void *context) {
    const seen_queue_info *totals = context;
    self->state.offered = totals->offered;
    self->state.refused = totals->refused;
    self->state.dropped = totals->dropped;
    self->state.done = totals->done;
    self->state.failed = totals->failed;
    self->state.given_up = totals->given_up;
    return SEEN_OK;
}

static seen_status put_totals(sn_backend *backend, const seen_queue_info *totals) {
    return sn_transact(sn_database_of(backend), SN_MAKING, false, replace_totals, (void *)totals);
}

/* ---- The policy ---- */

typedef struct policy_change {
    seen_terms policy;
    sn_cursor ranked; /* how far the entries have been ranked anew */
} policy_change;

static seen_status store_policy(sn_transaction *self, void *context) {
    policy_change *change = context;
    seen_terms stored = sn_state_policy(&self->state);
    change->policy = sn_terms_with_policy(&change->policy, &stored);
    sn_state_set_policy(&self->state, &change->policy);
    if (change->policy.order != stored.order) {
        self->state.ranked_by = 0;
    }
    change->ranked.is_at_end = self->state.ranked_by == change->policy.order;
    return SEEN_OK;
}

static seen_status rank_page(sn_transaction *self, void *context) {
    sn_cursor *cursor = context;
    SN_TRY(sn_sql_page(self->database, SN_EVERY_STATE, cursor, SN_QUEUE_BATCH / 4, &self->rows));
    SN_TRY(sn_expect_sound_rows(self));
    for (const sn_row *row = self->rows.rows; row != self->rows.rows + self->rows.count; row++) {
        SN_TRY(row->entry.state == SN_WAITING ? sn_save_entry(self, row, row->hash, &row->entry)
                                              : SEEN_OK);
    }
    if (cursor->is_at_end) {
        self->state.ranked_by = self->state.order;
    }
    return SEEN_OK;
}

static seen_status set_policy(sn_backend *backend, const seen_terms *policy) {
    sn_database *database = sn_database_of(backend);
    policy_change change = {.policy = *policy};
    SN_TRY(sn_transact(database, SN_MAKING, false, store_policy, &change));
    while (!change.ranked.is_at_end) {
        SN_TRY(sn_transact(database, SN_WRITING, false, rank_page, &change.ranked));
    }
    return sn_backend_note_policy(backend, &change.policy);
}

/* ---- Emptying and repairing ---- */

/* Runs `work` whatever has been lost. If SQLite cannot read the database, that is set aside under
 * the path `*set_aside`, and `work` runs on a new database. */
static seen_status mend(sn_backend *backend, sn_work_fn work, void *context,
                        const char **set_aside) {
    sn_database *database = sn_database_of(backend);
    *set_aside = NULL;
    seen_status status = sn_transact(database, SN_WRITING, true, work, context);
    SN_TRY(status == SEEN_ERR_FORMAT ? sn_database_set_aside(database, set_aside) : status);
    return *set_aside != NULL ? sn_transact(database, SN_MAKING, true, work, context) : status;
}

static seen_status delete_all(sn_transaction *self, void *unused) {
    (void)unused;
    self->state.was_undone = 0;
    memset(self->state.entries, 0, sizeof self->state.entries);
    SN_TRY(replace_totals(self, &(seen_queue_info){0}));
    return sn_sql_empty(self->database);
}

static seen_status empty_queue(sn_backend *backend) {
    const char *set_aside;
    SN_TRY(mend(backend, delete_all, NULL, &set_aside));
    if (set_aside != NULL) {
        (void)unlink(set_aside);
    }
    return SEEN_OK;
}

/* Reads every entry in one transaction, deletes those that do not decode, and counts the others
 * anew. The context is the number that were deleted. */
static seen_status recount(sn_transaction *self, void *context) {
    uint64_t *damaged = context;
    self->state.was_undone = 0;
    memset(self->state.entries, 0, sizeof self->state.entries);
    for (sn_cursor cursor = {0}; !cursor.is_at_end; sn_rows_truncate(&self->rows, 0)) {
        SN_TRY(sn_sql_page(self->database, SN_EVERY_STATE, &cursor, PAGE, &self->rows));
        for (const sn_row *row = self->rows.rows; row != self->rows.rows + self->rows.count;
             row++) {
            if (row->is_damaged) {
                SN_TRY(sn_delete_entry(self, row));
                (*damaged)++;
            } else {
                self->state.entries[row->entry.state]++;
            }
        }
    }
    return sn_sql_reindex(self->database);
}

static seen_status repair_queue(sn_backend *backend, const sn_reporter *reporter) {
    seen_status before = count_entries(backend, &(seen_queue_info){0});
    SN_TRY(before == SEEN_ERR_LOST || before == SEEN_ERR_FORMAT ? SEEN_OK : before);
    uint64_t damaged = 0;
    const char *set_aside;
    SN_TRY(mend(backend, recount, &damaged, &set_aside));
    if (set_aside != NULL) {
        uint64_t saved = 0;
        SN_TRY(sn_salvage(set_aside, backend, &saved));
        sn_report(
            reporter, SEEN_RISK, "queue",
            "its queue has been started afresh, with the %" PRIu64 " entries that its damaged "
            "database still had: offer any others again, check its policy, and then delete %s",
            saved, set_aside);
    } else if (before != SEEN_OK) {
        sn_report(
            reporter, SEEN_RISK, "queue",
            "its queue has been started afresh, with any entries that its database still had: "
            "offer the others again, and if it had a policy of its own, store that again with "
            "`seen queue set`");
    }
    if (damaged > 0) {
        sn_report_repair(reporter, damaged);
    }
    return SEEN_OK;
}

/* ---- The table ---- */

seen_status sn_sqlite_backend_new(const sn_stored *stored, sn_backend **backend) {
    static const sn_backend_ops operations = {.close = sn_sql_backend_free,
                                              .apply = sn_sqlite_apply_changes,
                                              .take = sn_sqlite_take,
                                              .count = count_entries,
                                              .find = find_entries,
                                              .list = list_entries,
                                              .put = put_entries,
                                              .put_totals = put_totals,
                                              .set_policy = set_policy,
                                              .empty = empty_queue,
                                              .repair = repair_queue};
    return sn_sql_backend_new(&operations, stored, backend);
}
