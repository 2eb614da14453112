#include "queue/sqlite/sqlite.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "core/bytes.h"
#include "queue/entry.h"
#include "queue/sqlite/database.h"
#include "util/error.h"
#include "util/system.h"

enum {
    MAX_LATE = 128, /* leases that one take finds run out */
    SOME_ROWS = 256
};

/* A row, with a copy of its entry. */
typedef struct record {
    bool found;
    sn_row row;
    sn_entry_bytes entry;
} record;

static sn_database *database_of(sn_shelf *shelf) {
    return (sn_database *)shelf;
}

static seen_status damaged(const sn_database *database) {
    return sn_fail(SEEN_ERR_FORMAT, "the queue in %s is damaged: a row does not decode",
                   database->path);
}

static seen_status read_row(const sn_database *database, sqlite3_stmt *statement, sn_row *row) {
    const uint8_t *hash = sqlite3_column_blob(statement, 0);
    unsigned kind = (unsigned)sqlite3_column_int(statement, 1);
    if (hash == NULL || sqlite3_column_bytes(statement, 0) != 16 || kind > SN_ROW_GIVEN_UP) {
        return damaged(database);
    }
    const void *bytes = sqlite3_column_blob(statement, 3);
    *row = (sn_row){(sn_row_kind)kind,
                    (uint64_t)sqlite3_column_int64(statement, 2),
                    {sn_get(hash, 8), sn_get(hash + 8, 8)},
                    {bytes != NULL ? bytes : "", (size_t)sqlite3_column_bytes(statement, 3)}};
    return SEEN_OK;
}

static seen_status fetch(sn_database *database, sn_statement query, sn_row model, record *found) {
    sqlite3_stmt *statement = sn_database_start(database, query, &model);
    found->row = model;
    found->entry.size = 0;
    SN_TRY(sn_database_step(database, statement, &found->found));
    SN_TRY(found->found ? read_row(database, statement, &found->row) : SEEN_OK);
    bool sound = !found->found || found->row.kind == SN_ROW_PARKED ||
                 sn_entry_load(&found->entry, found->row.bytes.data, found->row.bytes.size);
    sqlite3_reset(statement);
    return sound ? SEEN_OK : damaged(database);
}

static seen_status store(sn_database *database, const record *held, sn_row_kind kind,
                         uint64_t time) {
    return sn_database_do(
        database, SN_SQL_PUT,
        &(sn_row){kind, time, held->row.hash, {held->entry.bytes, held->entry.size}});
}

static seen_status read_totals(sn_database *database, uint64_t *entries, uint64_t *given_up) {
    sqlite3_stmt *statement = sn_database_start(database, SN_SQL_TOTALS, &(sn_row){0});
    SN_TRY(sn_database_step(database, statement, &(bool){false}));
    *entries = (uint64_t)sqlite3_column_int64(statement, 0);
    *given_up = (uint64_t)sqlite3_column_int64(statement, 1);
    sqlite3_reset(statement);
    return SEEN_OK;
}

static seen_status fail(sn_database *database, record *held, const seen_terms *terms, uint64_t at) {
    const uint8_t *bytes = held->entry.bytes;
    uint64_t attempts = sn_get(bytes + SN_ATTEMPTS_AT, 2);
    if (attempts >= terms->attempts) {
        SN_TRY(sn_database_do(database, SN_SQL_DELETE, &held->row));
        SN_TRY(sn_database_do(database, SN_SQL_TALLY, &(sn_row){.time = 1}));
        return sn_database_do(
            database, SN_SQL_GIVE_UP,
            &(sn_row){SN_ROW_GIVEN_UP, at, held->row.hash, sn_entry_newest(&held->entry)});
    }
    uint8_t chance = (uint8_t)(held->row.hash.bits + sn_get(bytes + SN_TOKEN_AT, 8));
    sn_entry_stop(&held->entry, true);
    return store(database, held, SN_ROW_DUE, at + sn_backoff(terms->backoff_ms, attempts, chance));
}

/* ---- Changing ---- */

typedef struct change {
    seen_verb verb;
    const seen_terms *terms;
    const sn_slip *slips;
    size_t count;
    seen_answer answers[SN_SHELF_BATCH]; /* they hold only once the transaction does */
    uint64_t entries;
} change;

static seen_status offer(sn_database *database, change *work, const sn_slip *slip, record *held,
                         seen_answer *answer) {
    if (held->found ? held->row.kind == SN_ROW_PARKED : work->entries >= work->terms->max_waiting) {
        *answer = held->found ? SEEN_OLD : SEEN_SKIPPED;
        return SEEN_OK;
    }
    *answer = held->found ? SEEN_BUSY : SEEN_NEW;
    work->entries += !held->found;
    sn_entry_sight(&held->entry, slip->bytes);
    return store(database, held, held->row.kind, held->row.time);
}

static seen_status apply_one(sn_database *database, change *work, const sn_slip *slip,
                             seen_answer *answer) {
    uint64_t now = sn_unix_us();
    sn_row model = {work->verb == SEEN_VERB_ADD ? SN_ROW_PARKED : SN_ROW_DUE, now, slip->hash,
                    slip->bytes};
    *answer = SEEN_YOURS;
    if (work->verb == SEEN_VERB_DONE || work->verb == SEEN_VERB_ADD) {
        return sn_database_do(database, work->verb == SEEN_VERB_ADD ? SN_SQL_PUT : SN_SQL_DELETE,
                              &model);
    }
    record held;
    SN_TRY(fetch(database, SN_SQL_FIND, model, &held));
    if (work->verb == SEEN_VERB_OFFER) {
        return offer(database, work, slip, &held, answer);
    }
    if (held.entry.size == 0 || sn_get(held.entry.bytes + SN_TOKEN_AT, 8) != slip->token) {
        *answer = SEEN_BUSY;
        return SEEN_OK;
    }
    if (work->verb == SEEN_VERB_PUT_BACK) {
        sn_entry_stop(&held.entry, false);
        return store(database, &held, SN_ROW_DUE, now);
    }
    return work->verb == SEEN_VERB_FAIL
               ? fail(database, &held, work->terms, now)
               : store(database, &held, SN_ROW_RUNNING, now + 1000 * work->terms->lease_ms);
}

static seen_status apply_all(sn_database *database, void *context) {
    change *work = context;
    SN_TRY(read_totals(database, &work->entries, &(uint64_t){0}));
    for (size_t i = 0; i < work->count; i++) {
        SN_TRY(apply_one(database, work, &work->slips[i], &work->answers[i]));
    }
    return SEEN_OK;
}

static seen_status apply(sn_shelf *shelf, seen_verb verb, const seen_terms *terms,
                         const sn_slip *slips, size_t count) {
    change work = {.verb = verb, .terms = terms, .slips = slips, .count = count};
    memset(work.answers, verb == SEEN_VERB_DONE ? SEEN_YOURS : SEEN_BUSY,
           count); /* where there is no queue */
    SN_TRY(
        sn_database_run(database_of(shelf),
                        verb == SEEN_VERB_OFFER || verb == SEEN_VERB_ADD ? SN_MAKING : SN_WRITING,
                        apply_all, &work));
    for (size_t i = 0; i < count; i++) {
        *slips[i].answer = work.answers[i];
    }
    return SEEN_OK;
}

/* ---- Taking ---- */

static seen_status take_rows(sn_database *database, void *context) {
    sn_take *take = context;
    uint64_t now = sn_unix_us();
    record held;
    SN_TRY(
        fetch(database, SN_SQL_FIRST, (sn_row){.kind = SN_ROW_PARKED, .time = INT64_MAX}, &held));
    take->has_parked = held.found;
    for (int late = 0; late < MAX_LATE; late++) {
        SN_TRY(fetch(database, SN_SQL_FIRST, (sn_row){.kind = SN_ROW_RUNNING, .time = now}, &held));
        if (!held.found) {
            break;
        }
        SN_TRY(fail(database, &held, take->terms, held.row.time));
    }
    for (; take->most > 0; take->most--) {
        SN_TRY(fetch(database, SN_SQL_FIRST, (sn_row){.kind = SN_ROW_DUE, .time = now}, &held));
        if (!held.found) {
            break;
        }
        const uint8_t *bytes = held.entry.bytes;
        seen_item body = sn_entry_start(&held.entry, take->token);
        SN_TRY(store(database, &held, SN_ROW_RUNNING, now + 1000 * take->terms->lease_ms));
        SN_TRY(take->each_task(take->context, body, (uint32_t)sn_get(bytes + SN_ATTEMPTS_AT, 2),
                               (uint32_t)sn_get(bytes + SN_SIGHTINGS_AT, 4)));
    }
    return SEEN_OK;
}

static seen_status take_due(sn_shelf *shelf, sn_take *take) {
    seen_status status = sn_database_run(database_of(shelf), SN_WRITING, take_rows, take);
    take->undone = status != SEEN_OK;
    return status;
}

/* ---- Counting, and rows ---- */

static seen_status count_rows(sn_database *database, void *context) {
    seen_queue_info *info = context;
    uint64_t *others[] = {[SN_ROW_DUE] = &info->delayed,
                          [SN_ROW_RUNNING] = &info->running,
                          [SN_ROW_PARKED] = &info->unrecorded};
    uint64_t now = sn_unix_us();
    for (int kind = SN_ROW_DUE; kind <= SN_ROW_PARKED; kind++) {
        sqlite3_stmt *statement = sn_database_start(
            database, SN_SQL_COUNT, &(sn_row){.kind = (sn_row_kind)kind, .time = now});
        SN_TRY(sn_database_step(database, statement, &(bool){false}));
        uint64_t waiting = kind != SN_ROW_PARKED ? (uint64_t)sqlite3_column_int64(statement, 1) : 0;
        info->waiting += waiting;
        *others[kind] = (uint64_t)sqlite3_column_int64(statement, 0) - waiting;
        if (waiting > 0) {
            info->oldest_ms = sn_max(info->oldest_ms,
                                     (now - (uint64_t)sqlite3_column_int64(statement, 2)) / 1000);
        }
    }
    return read_totals(database, &(uint64_t){0}, &info->given_up);
}

static seen_status count_entries(sn_shelf *shelf, seen_queue_info *info, uint64_t *bytes) {
    struct stat file;
    if (bytes != NULL && stat(database_of(shelf)->path, &file) == 0) {
        *bytes = (uint64_t)file.st_size;
    }
    return sn_database_run(database_of(shelf), SN_READING, count_rows, info);
}

typedef struct listing {
    sn_row_kind kind;
    size_t most;
    sn_row_fn each_row;
    void *context;
} listing;

static seen_status list_all(sn_database *database, void *context) {
    const listing *list = context;
    sn_row row = {.kind = list->kind};
    sqlite3_stmt *statement = sn_database_start(
        database, list->kind == SN_ROW_GIVEN_UP ? SN_SQL_GIVEN_UP : SN_SQL_ALL, &row);
    for (size_t count = 0; count < list->most; count++) {
        bool found;
        SN_TRY(sn_database_step(database, statement, &found));
        if (!found) {
            break;
        }
        SN_TRY(read_row(database, statement, &row));
        SN_TRY(list->each_row(list->context, &row));
    }
    row = (sn_row){.kind = SN_ROW_TALLY};
    SN_TRY(read_totals(database, &(uint64_t){0}, &row.time));
    return list->kind == SN_ROW_GIVEN_UP ? list->each_row(list->context, &row) : SEEN_OK;
}

static seen_status list_rows(sn_shelf *shelf, sn_row_kind kind, bool all, sn_row_fn each_row,
                             void *context) {
    return sn_database_run(database_of(shelf), SN_READING, list_all,
                           &(listing){kind, all ? SIZE_MAX : SOME_ROWS, each_row, context});
}

typedef struct row_list {
    const sn_row *rows;
    size_t count;
} row_list;

static seen_status put_all(sn_database *database, void *context) {
    const row_list *list = context;
    for (const sn_row *row = list->rows; row < list->rows + list->count; row++) {
        sn_statement other = row->kind == SN_ROW_TALLY ? SN_SQL_TALLY : SN_SQL_GIVE_UP;
        SN_TRY(sn_database_do(database, row->kind <= SN_ROW_PARKED ? SN_SQL_PUT : other, row));
    }
    return SEEN_OK;
}

static seen_status put_rows(sn_shelf *shelf, const sn_row *rows, size_t count) {
    return sn_database_run(database_of(shelf), SN_MAKING, put_all, &(row_list){rows, count});
}

static seen_status empty_queue(sn_shelf *shelf) {
    return sn_database_run(database_of(shelf), SN_WRITING, sn_database_empty, NULL);
}

static void close_shelf(sn_shelf *shelf) {
    sn_database_free(database_of(shelf));
    free(shelf);
}

seen_status sn_sqlite_shelf_new(const sn_location *location, uint64_t id, sn_shelf **shelf) {
    static const sn_shelf_ops operations = {close_shelf, apply,    take_due,   count_entries,
                                            list_rows,   put_rows, empty_queue};
    sn_database *database = calloc(1, sizeof *database);
    if (database == NULL) {
        return sn_out_of_memory();
    }
    database->shelf = (sn_shelf){&operations, location, id};
    seen_status status = sn_database_init(database);
    if (status != SEEN_OK) {
        close_shelf(&database->shelf);
        return status;
    }
    *shelf = &database->shelf;
    return SEEN_OK;
}
