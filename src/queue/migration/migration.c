/* The table that stands in front of a backend's own. It keeps no record of how far a migration has
 * come, since a failover can take any step back. The backend's failures say when to look. */
#include "queue/migration/migration.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "queue/migration/old_queue.h"
#include "util/error.h"

enum {
    /* How often a call is made again. Only a failover makes it need more than one more try. */
    MOST_RETRIES = 3
};

typedef struct front {
    sn_backend_ops ops; /* the backend points to these */
    const sn_backend_ops *own;
    const sn_stored *stored;
    atomic_bool has_looked; /* see check_for_lost_key */
} front;

static front *front_of(const sn_backend *backend) {
    return (front *)backend->ops;
}

/* ---- Finding an old queue ---- */

static seen_status open_old(const sn_backend *backend, sn_migration_mode mode, sn_old_queue **old) {
    SN_TRY((backend->location->place->client != NULL ? sn_old_redis_open : sn_old_sqlite_open)(
        front_of(backend)->stored, mode, old));
    (*old)->policy = sn_backend_policy(backend);
    return SEEN_OK;
}

/* Returns `status`. */
static seen_status close_old(sn_old_queue *old, seen_status status) {
    if (old != NULL && old->backend != NULL) {
        old->backend->ops->close(old->backend);
    }
    free(old);
    return status;
}

/* Release 1.1 raised no mark for its queue. So if the key that announces that queue is lost, the
 * backend takes the filter to have none. A handle looks for that once. */
static seen_status check_for_lost_key(sn_backend *backend) {
    if (backend->store->queue_mark != 0 || front_of(backend)->has_looked) {
        return SEEN_OK;
    }
    sn_old_queue *old;
    seen_status status = open_old(backend, SN_KEEP_ALL, &old);
    front_of(backend)->has_looked = status == SEEN_OK;
    return close_old(old, status);
}

/* ---- Calls ---- */

/* One call on the backend. */
typedef struct call {
    seen_status (*on_backend)(sn_backend *backend, void *context);
    /* Answers the call from a queue that is not migrated yet. It is NULL if the call writes. */
    seen_status (*on_old_queue)(sn_old_queue *old, void *context);
    void *context;
} call;

/* Deals with a failure of the backend that an old queue may have caused, and sets `*must_retry` if
 * the backend should now do better. Another worker may have ended the migration since the failure.
 */
static seen_status take_over(sn_backend *backend, const call *self, seen_status status,
                             bool *must_retry) {
    sn_failure failure = {0};
    sn_failure_keep(&failure, status);
    sn_old_queue *old;
    status = open_old(backend, SN_KEEP_ALL, &old);
    if (failure.status == SEEN_ERR_LOST && status != SEEN_ERR_UNAVAILABLE &&
        (status != SEEN_OK || old->stage == SN_NO_OLD_QUEUE)) {
        return close_old(old, sn_failure_restore(&failure));
    }
    if (status == SEEN_OK && old->stage == SN_UNMIGRATED && self->on_old_queue != NULL) {
        backend->exists = true;
        return close_old(old, self->on_old_queue(old, self->context));
    }
    if (status == SEEN_OK && old->stage == SN_UNMIGRATED) {
        status = old->ops->migrate(old);
    }
    *must_retry = status == SEEN_OK;
    return close_old(old, *must_retry ? sn_failure_restore(&failure) : status);
}

static seen_status run(sn_backend *backend, call self) {
    for (int retries = 0;; retries++) {
        seen_status status = self.on_backend(backend, self.context);
        bool must_retry = false;
        if ((status == SEEN_ERR_MISMATCH || status == SEEN_ERR_LOST) && retries < MOST_RETRIES) {
            status = take_over(backend, &self, status, &must_retry);
        }
        if (!must_retry) {
            return status;
        }
    }
}

/* ---- Counting ---- */

static seen_status count_current(sn_backend *backend, void *info) {
    *(seen_queue_info *)info = (seen_queue_info){0};
    return front_of(backend)->own->count(backend, info);
}

static seen_status count_both_halves(sn_old_queue *old, void *context) {
    seen_queue_info first = {0};
    bool has_moved;
    SN_TRY(old->ops->count(old, &first));
    SN_TRY(old->ops->has_moved(old, &has_moved));
    seen_queue_info *info = context;
    *info = (seen_queue_info){0};
    SN_TRY(has_moved ? old->backend->ops->count(old->backend, info) : SEEN_OK);
    info->waiting += first.waiting;
    info->delayed += first.delayed;
    info->running += first.running;
    info->given_up += first.given_up;
    info->unrecorded += first.unrecorded;
    info->bytes += first.bytes;
    info->oldest_ms = sn_max(info->oldest_ms, first.oldest_ms);
    return SEEN_OK;
}

static seen_status count_entries(sn_backend *backend, seen_queue_info *info) {
    SN_TRY(check_for_lost_key(backend));
    return run(backend, (call){count_current, count_both_halves, info});
}

/* ---- Finding entries ---- */

typedef struct search {
    const sn_change *changes;
    size_t count;
    sn_rows *rows;
    size_t first_row; /* the first that the search has appended */
} search;

static seen_status find_current(sn_backend *backend, void *context) {
    const search *self = context;
    sn_rows_truncate(self->rows, self->first_row);
    return front_of(backend)->own->find(backend, self->changes, self->count, self->rows);
}

static bool is_same(sn_hash a, sn_hash b) {
    return a.place == b.place && a.bits == b.bits;
}

/* Keeps those of the rows from `first` on that the search wants, and has not found before. */
static void keep_wanted(const search *self, size_t first) {
    sn_row *rows = self->rows->rows;
    size_t kept = first;
    for (size_t at = first; at < self->rows->count; at++) {
        bool is_wanted = false;
        for (size_t i = 0; i < self->count && !is_wanted; i++) {
            is_wanted = is_same(self->changes[i].hash, rows[at].hash);
        }
        for (size_t i = self->first_row; i < first && is_wanted; i++) {
            is_wanted = !is_same(rows[i].hash, rows[at].hash);
        }
        if (is_wanted) {
            sn_row other = rows[kept];
            rows[kept++] = rows[at];
            rows[at] = other;
        }
    }
    sn_rows_truncate(self->rows, kept);
}

static seen_status find_in_both_halves(sn_old_queue *old, void *context) {
    const search *self = context;
    sn_rows_truncate(self->rows, self->first_row);
    sn_answer_changes(self->changes, self->count, SEEN_SKIPPED);
    SN_TRY(old->ops->find(old, self->changes, self->count, self->rows));
    for (sn_cursor cursor = {.is_at_end = self->changes->only_if_running}; !cursor.is_at_end;) {
        size_t first = self->rows->count;
        SN_TRY(old->ops->list(old, SN_GIVEN_UP, &cursor, self->rows));
        keep_wanted(self, first);
    }
    bool has_moved;
    SN_TRY(old->ops->has_moved(old, &has_moved));
    if (has_moved) {
        size_t first = self->rows->count;
        SN_TRY(old->backend->ops->find(old->backend, self->changes, self->count, self->rows));
        keep_wanted(self, first);
    }
    sn_answer_changes(self->changes, self->count, SEEN_YOURS);
    return SEEN_OK;
}

/* A claim on a filter that has no queue must not pay for check_for_lost_key. */
static seen_status find_entries(sn_backend *backend, const sn_change *changes, size_t count,
                                sn_rows *rows) {
    SN_TRY(changes->only_if_running ? SEEN_OK : check_for_lost_key(backend));
    search self = {changes, count, rows, rows->count};
    return run(backend, (call){find_current, find_in_both_halves, &self});
}

/* ---- Listing ---- */

/* The phases of a listing. In a queue that is not migrated yet, it has all but the first. */
enum {
    CURRENT_QUEUE,
    OLD_HALF,
    OLD_GIVEN_UP, /* only for SN_EVERY_STATE */
    MOVED_HALF
};

typedef struct listing {
    sn_entry_state state;
    sn_cursor *cursor;
    sn_rows *rows;
} listing;

static void begin_phase(sn_cursor *cursor, uint8_t phase) {
    uint32_t first = cursor->first_partition;
    *cursor = (sn_cursor){.phase = phase, .first_partition = first, .partition = first};
}

static seen_status list_both_halves(sn_old_queue *old, void *context) {
    const listing *self = context;
    sn_cursor *cursor = self->cursor;
    if (cursor->phase == CURRENT_QUEUE) { /* the backend has listed the partitions before this */
        cursor->first_partition = cursor->partition;
        begin_phase(cursor, OLD_HALF);
    }
    if (cursor->phase == MOVED_HALF) {
        bool has_moved;
        SN_TRY(old->ops->has_moved(old, &has_moved));
        cursor->is_at_end = !has_moved;
        return has_moved ? old->backend->ops->list(old->backend, self->state, cursor, self->rows)
                         : SEEN_OK;
    }
    bool is_first = cursor->phase == OLD_HALF;
    SN_TRY(old->ops->list(old, is_first ? self->state : SN_GIVEN_UP, cursor, self->rows));
    if (cursor->is_at_end) {
        begin_phase(cursor, is_first && self->state == SN_EVERY_STATE ? OLD_GIVEN_UP : MOVED_HALF);
    }
    return SEEN_OK;
}

/* If the migration ends while the old half is being listed, the listing starts again, since nobody
 * knows where its entries have gone. */
static seen_status list_current(sn_backend *backend, void *context) {
    const listing *self = context;
    if (self->cursor->phase == CURRENT_QUEUE) {
        sn_cursor before = *self->cursor;
        seen_status status =
            front_of(backend)->own->list(backend, self->state, self->cursor, self->rows);
        *self->cursor = status == SEEN_OK ? *self->cursor : before;
        return status;
    }
    sn_old_queue *old;
    seen_status status = open_old(backend, SN_KEEP_ALL, &old);
    if (status == SEEN_OK && old->stage == SN_UNMIGRATED) {
        status = list_both_halves(old, context);
    } else if (status == SEEN_OK && self->cursor->phase == MOVED_HALF) {
        self->cursor->phase = CURRENT_QUEUE;
    } else if (status == SEEN_OK) {
        begin_phase(self->cursor, CURRENT_QUEUE);
    }
    return close_old(old, status);
}

static seen_status list_entries(sn_backend *backend, sn_entry_state state, sn_cursor *cursor,
                                sn_rows *rows) {
    SN_TRY(check_for_lost_key(backend));
    return run(backend, (call){list_current, list_both_halves, &(listing){state, cursor, rows}});
}

/* ---- Writing ---- */

typedef struct application {
    const sn_changes *batch;
    bool has_run;
} application;

/* Some partitions may have been migrated already, and have applied their changes at the first try.
 * Entries that are done may share one answer, but do no harm if they are done twice. */
static seen_status apply_current(sn_backend *backend, void *context) {
    application *self = context;
    sn_changes rest = *self->batch;
    bool sends_all = !self->has_run || rest.action == SN_DONE || rest.action == SN_DISCARD;
    self->has_run = true;
    if (sends_all) {
        return front_of(backend)->own->apply(backend, &rest);
    }
    sn_change *changes = malloc(rest.count * sizeof *changes);
    if (changes == NULL) {
        return sn_out_of_memory();
    }
    rest.changes = changes;
    rest.count = 0;
    for (size_t i = 0; i < self->batch->count; i++) {
        const sn_change *change = &self->batch->changes[i];
        if (*change->answer == SEEN_SKIPPED || *change->answer == SEEN_UNKNOWN) {
            changes[rest.count++] = *change;
        }
    }
    sn_answer_changes(changes, rest.count, SEEN_SKIPPED);
    seen_status status = rest.count > 0 ? front_of(backend)->own->apply(backend, &rest) : SEEN_OK;
    free(changes);
    return status;
}

static seen_status apply_changes(sn_backend *backend, const sn_changes *batch) {
    SN_TRY(check_for_lost_key(backend));
    return run(backend, (call){apply_current, NULL, &(application){batch, false}});
}

typedef struct taking {
    sn_take *take;
    size_t wanted;
} taking;

/* A take that got tasks from a migrated partition ends with those, since its tokens are used. */
static seen_status take_current(sn_backend *backend, void *context) {
    const taking *self = context;
    if (self->take->most < self->wanted) {
        return SEEN_OK;
    }
    self->take->was_undone = false;
    return front_of(backend)->own->take(backend, self->take);
}

static seen_status take_tasks(sn_backend *backend, sn_take *take) {
    SN_TRY(check_for_lost_key(backend));
    return run(backend, (call){take_current, NULL, &(taking){take, take->most}});
}

static seen_status set_current_policy(sn_backend *backend, void *policy) {
    return front_of(backend)->own->set_policy(backend, policy);
}

static seen_status set_policy(sn_backend *backend, const seen_terms *policy) {
    SN_TRY(check_for_lost_key(backend));
    return run(backend, (call){set_current_policy, NULL, (void *)policy});
}

static seen_status confirm_current(sn_backend *backend, void *must_wait) {
    return front_of(backend)->own->confirm(backend, *(bool *)must_wait);
}

static seen_status confirm(sn_backend *backend, bool must_wait) {
    return must_wait ? run(backend, (call){confirm_current, NULL, &must_wait})
                     : confirm_current(backend, &must_wait);
}

/* ---- Emptying and repairing ----
 *
 * The backend would take a migration that has not ended for damage, and mend that without the old
 * half. So these two look for an old queue first. */

static void report_losses(const sn_old_queue *old, const sn_reporter *reporter) {
    if (old->set_aside != NULL) {
        sn_report(reporter, SEEN_RISK, "queue",
                  "its queue's database could not be read, and is kept as %s", old->set_aside);
    } else if (old->was_damaged || old->lost_entries > 0) {
        sn_report_repair(reporter, old->lost_entries);
    }
}

static seen_status migrate_first(sn_backend *backend, sn_migration_mode mode,
                                 const sn_reporter *reporter) {
    sn_old_queue *old;
    seen_status status = open_old(backend, mode, &old);
    if (status == SEEN_OK && old->stage == SN_UNMIGRATED) {
        status = old->ops->migrate(old);
        if (mode == SN_SALVAGE) {
            report_losses(old, reporter);
        }
    }
    return close_old(old, status);
}

static seen_status empty_queue(sn_backend *backend) {
    SN_TRY(migrate_first(backend, SN_KEEP_NONE, NULL));
    return front_of(backend)->own->empty(backend);
}

static seen_status repair_queue(sn_backend *backend, const sn_reporter *reporter) {
    SN_TRY(migrate_first(backend, SN_SALVAGE, reporter));
    return front_of(backend)->own->repair(backend, reporter);
}

/* ---- The table ---- */

static void close_backend(sn_backend *backend) {
    front *self = front_of(backend);
    self->own->close(backend);
    free(self);
}

/* `put` and `put_totals` stay as they are, since they only fill the new queue of a copy. */
seen_status sn_migration_attach(sn_backend *backend, const sn_stored *stored) {
    if (stored->location->place->address.kind == SN_ADDRESS_MEMORY) {
        return SEEN_OK;
    }
    front *self = malloc(sizeof *self);
    if (self == NULL) {
        return sn_out_of_memory();
    }
    *self = (front){.ops = *backend->ops, .own = backend->ops, .stored = stored};
    self->ops.close = close_backend;
    self->ops.apply = apply_changes;
    self->ops.take = take_tasks;
    self->ops.count = count_entries;
    self->ops.find = find_entries;
    self->ops.list = list_entries;
    self->ops.set_policy = set_policy;
    self->ops.empty = empty_queue;
    self->ops.repair = repair_queue;
    self->ops.confirm = self->own->confirm != NULL ? confirm : NULL;
    backend->ops = &self->ops;
    return SEEN_OK;
}
