/* The backend for a queue in SQLite. Each operation is one transaction, which reads entries,
 * changes them by the rules in entry.c, and writes them back. */
#include "queue/sqlite/sqlite.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "core/bytes.h"
#include "queue/entry.h"
#include "queue/sqlite/database.h"
#include "util/error.h"
#include "util/system.h"

enum {
    MAX_EXPIRED = 128, /* the most tasks with expired leases that one take fails */
    SOME_ROWS = 256    /* how many rows `list` gives without `all` */
};

/* The result of a query for one row. `row.bytes` is not valid after the query, so the entry is
 * copied into `entry`, whose size is 0 for a parked item or if nothing was found. */
typedef struct fetched_row {
    bool found;
    sn_row row;
    sn_entry_bytes entry;
} fetched_row;

static sn_database *database_of(sn_backend *backend) {
    return (sn_database *)backend;
}

static seen_status damaged(const sn_database *database) {
    return sn_fail(SEEN_ERR_FORMAT, "the queue in %s is damaged: a row does not decode",
                   database->path);
}

/* Decodes the statement's present result. The row's bytes are valid until the statement's next step
 * or reset. */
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

/* Runs a query for one row, with `model` as its parameters. If nothing is found, `held->row` is
 * `model`. */
static seen_status fetch(sn_database *database, sn_statement query, sn_row model,
                         fetched_row *held) {
    sqlite3_stmt *statement = sn_database_start(database, query, &model);
    held->row = model;
    held->entry.size = 0;
    SN_TRY(sn_database_step(database, statement, &held->found));
    SN_TRY(held->found ? read_row(database, statement, &held->row) : SEEN_OK);
    bool sound = !held->found || held->row.kind == SN_ROW_PARKED ||
                 sn_entry_load(&held->entry, held->row.bytes.data, held->row.bytes.size);
    sqlite3_reset(statement);
    return sound ? SEEN_OK : damaged(database);
}

/* Writes a fetched entry back, with this kind and time. */
static seen_status save_entry(sn_database *database, const fetched_row *held, sn_row_kind kind,
                              uint64_t time) {
    return sn_database_do(
        database, SN_SQL_PUT,
        &(sn_row){kind, time, held->row.hash, {held->entry.bytes, held->entry.size}});
}

/* Reads the number of entries and parked items, and the number of entries that were ever given
 * up. */
static seen_status read_totals(sn_database *database, uint64_t *entries, uint64_t *given_up) {
    sqlite3_stmt *statement = sn_database_start(database, SN_SQL_TOTALS, &(sn_row){0});
    SN_TRY(sn_database_step(database, statement, &(bool){false}));
    *entries = (uint64_t)sqlite3_column_int64(statement, 0);
    *given_up = (uint64_t)sqlite3_column_int64(statement, 1);
    sqlite3_reset(statement);
    return SEEN_OK;
}

/* Ends the entry's attempt as a failure at the time `at`. After the last attempt the entry is given
 * up. Otherwise it is due again after its back-off. */
static seen_status fail_attempt(sn_database *database, fetched_row *held, const seen_terms *policy,
                                uint64_t at) {
    const uint8_t *bytes = held->entry.bytes;
    uint64_t attempts = sn_get(bytes + SN_ATTEMPTS_AT, 2);
    if (attempts >= policy->attempts) {
        SN_TRY(sn_database_do(database, SN_SQL_DELETE, &held->row));
        SN_TRY(sn_database_do(database, SN_SQL_TALLY, &(sn_row){.time = 1}));
        return sn_database_do(
            database, SN_SQL_GIVE_UP,
            &(sn_row){SN_ROW_GIVEN_UP, at, held->row.hash, sn_entry_newest_body(&held->entry)});
    }
    uint8_t jitter = (uint8_t)(held->row.hash.bits + sn_get(bytes + SN_TOKEN_AT, 8));
    sn_entry_end_attempt(&held->entry, true);
    return save_entry(database, held, SN_ROW_DUE,
                      at + sn_backoff(policy->backoff_ms, attempts, jitter));
}

/* ---- Changing ---- */

/* One call of the backend's `apply`. */
typedef struct change_batch {
    seen_verb verb;
    const seen_terms *policy;
    const sn_entry_change *changes;
    size_t count;
    seen_answer answers[SN_QUEUE_BATCH]; /* valid only once the transaction is committed */
    uint64_t entries;                    /* how many the queue has, as the batch goes on */
} change_batch;

/* Adds the change's sighting to the entry `held`, or makes a new entry if the queue has room. A
 * parked item is left as it is. */
static seen_status offer(sn_database *database, change_batch *batch, const sn_entry_change *change,
                         fetched_row *held, seen_answer *answer) {
    if (held->found ? held->row.kind == SN_ROW_PARKED
                    : batch->entries >= batch->policy->max_waiting) {
        *answer = held->found ? SEEN_OLD : SEEN_SKIPPED;
        return SEEN_OK;
    }
    *answer = held->found ? SEEN_BUSY : SEEN_NEW;
    batch->entries += !held->found;
    sn_entry_add_sighting(&held->entry, change->bytes);
    return save_entry(database, held, held->row.kind, held->row.time);
}

/* Changes one entry as the batch's verb says; see `apply` in backend.h. */
static seen_status apply_one(sn_database *database, change_batch *batch,
                             const sn_entry_change *change, seen_answer *answer) {
    uint64_t now = sn_unix_us();
    sn_row model = {batch->verb == SEEN_VERB_ADD ? SN_ROW_PARKED : SN_ROW_DUE, now, change->hash,
                    change->bytes};
    *answer = SEEN_YOURS;
    if (batch->verb == SEEN_VERB_DONE || batch->verb == SEEN_VERB_ADD) {
        return sn_database_do(database, batch->verb == SEEN_VERB_ADD ? SN_SQL_PUT : SN_SQL_DELETE,
                              &model);
    }
    fetched_row held;
    SN_TRY(fetch(database, SN_SQL_FIND, model, &held));
    if (batch->verb == SEEN_VERB_OFFER) {
        return offer(database, batch, change, &held, answer);
    }
    if (held.entry.size == 0 || sn_get(held.entry.bytes + SN_TOKEN_AT, 8) != change->token) {
        *answer = SEEN_BUSY;
        return SEEN_OK;
    }
    if (batch->verb == SEEN_VERB_PUT_BACK) {
        sn_entry_end_attempt(&held.entry, false);
        return save_entry(database, &held, SN_ROW_DUE, now);
    }
    return batch->verb == SEEN_VERB_FAIL
               ? fail_attempt(database, &held, batch->policy, now)
               : save_entry(database, &held, SN_ROW_RUNNING, now + 1000 * batch->policy->lease_ms);
}

/* The transaction of `apply`. Its context is a change_batch. */
static seen_status apply_all(sn_database *database, void *context) {
    change_batch *batch = context;
    SN_TRY(read_totals(database, &batch->entries, &(uint64_t){0}));
    for (size_t i = 0; i < batch->count; i++) {
        SN_TRY(apply_one(database, batch, &batch->changes[i], &batch->answers[i]));
    }
    return SEEN_OK;
}

/* The backend's `apply`. The callers' answers are set only once the transaction is committed. */
static seen_status apply(sn_backend *backend, seen_verb verb, const seen_terms *policy,
                         const sn_entry_change *changes, size_t count) {
    change_batch batch = {.verb = verb, .policy = policy, .changes = changes, .count = count};
    /* These answers stand if there is no database. */
    memset(batch.answers, verb == SEEN_VERB_DONE ? SEEN_YOURS : SEEN_BUSY, count);
    SN_TRY(
        sn_database_run(database_of(backend),
                        verb == SEEN_VERB_OFFER || verb == SEEN_VERB_ADD ? SN_MAKING : SN_WRITING,
                        apply_all, &batch));
    for (size_t i = 0; i < count; i++) {
        *changes[i].answer = batch.answers[i];
    }
    return SEEN_OK;
}

/* ---- Taking ---- */

/* The transaction of `take`, whose context is the sn_take. It looks for a parked item, fails some
 * tasks whose leases have expired, and then starts an attempt for each entry that is due, earliest
 * first. */
static seen_status take_rows(sn_database *database, void *context) {
    sn_take *take = context;
    uint64_t now = sn_unix_us();
    fetched_row held;
    SN_TRY(
        fetch(database, SN_SQL_FIRST, (sn_row){.kind = SN_ROW_PARKED, .time = INT64_MAX}, &held));
    take->has_parked = held.found;
    for (int expired = 0; expired < MAX_EXPIRED; expired++) {
        SN_TRY(fetch(database, SN_SQL_FIRST, (sn_row){.kind = SN_ROW_RUNNING, .time = now}, &held));
        if (!held.found) {
            break;
        }
        SN_TRY(fail_attempt(database, &held, take->policy, held.row.time));
    }
    for (; take->most > 0; take->most--) {
        SN_TRY(fetch(database, SN_SQL_FIRST, (sn_row){.kind = SN_ROW_DUE, .time = now}, &held));
        if (!held.found) {
            break;
        }
        const uint8_t *bytes = held.entry.bytes;
        seen_item body = sn_entry_start_attempt(&held.entry, take->token);
        SN_TRY(save_entry(database, &held, SN_ROW_RUNNING, now + 1000 * take->policy->lease_ms));
        SN_TRY(take->each_task(take->context, body, (uint32_t)sn_get(bytes + SN_ATTEMPTS_AT, 2),
                               (uint32_t)sn_get(bytes + SN_SIGHTINGS_AT, 4)));
    }
    return SEEN_OK;
}

/* The backend's `take`. */
static seen_status take_due(sn_backend *backend, sn_take *take) {
    seen_status status = sn_database_run(database_of(backend), SN_WRITING, take_rows, take);
    take->rolled_back = status != SEEN_OK;
    return status;
}

/* ---- Counting, listing and storing rows ---- */

/* The transaction of `count`, whose context is a seen_queue_info. An entry is waiting if its time
 * has come, whether it was due then or its lease ended then. */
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

/* The backend's `count`. The bytes are the size of the database's main file. */
static seen_status count_entries(sn_backend *backend, seen_queue_info *info, uint64_t *bytes) {
    struct stat file;
    if (bytes != NULL && stat(database_of(backend)->path, &file) == 0) {
        *bytes = (uint64_t)file.st_size;
    }
    return sn_database_run(database_of(backend), SN_READING, count_rows, info);
}

/* The arguments of the backend's `list`. */
typedef struct listing {
    sn_row_kind kind;
    size_t most;
    sn_row_fn each_row;
    void *context;
} listing;

/* The transaction of `list`. After the given-up rows, it gives their tally. */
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

static seen_status list_rows(sn_backend *backend, sn_row_kind kind, bool all, sn_row_fn each_row,
                             void *context) {
    return sn_database_run(database_of(backend), SN_READING, list_all,
                           &(listing){kind, all ? SIZE_MAX : SOME_ROWS, each_row, context});
}

typedef struct row_list {
    const sn_row *rows;
    size_t count;
} row_list;

/* The transaction of `put`. Entries and parked items, given-up rows and tallies each have a table
 * of their own. */
static seen_status put_all(sn_database *database, void *context) {
    const row_list *list = context;
    for (const sn_row *row = list->rows; row < list->rows + list->count; row++) {
        sn_statement other = row->kind == SN_ROW_TALLY ? SN_SQL_TALLY : SN_SQL_GIVE_UP;
        SN_TRY(sn_database_do(database, row->kind <= SN_ROW_PARKED ? SN_SQL_PUT : other, row));
    }
    return SEEN_OK;
}

static seen_status put_rows(sn_backend *backend, const sn_row *rows, size_t count) {
    return sn_database_run(database_of(backend), SN_MAKING, put_all, &(row_list){rows, count});
}

static seen_status empty_queue(sn_backend *backend) {
    return sn_database_run(database_of(backend), SN_WRITING, sn_database_empty, NULL);
}

static void close_backend(sn_backend *backend) {
    sn_database_free(database_of(backend));
    free(backend);
}

seen_status sn_sqlite_backend_new(const sn_location *location, uint64_t id, sn_backend **backend) {
    static const sn_backend_ops operations = {close_backend, apply,    take_due,   count_entries,
                                              list_rows,     put_rows, empty_queue};
    sn_database *database = calloc(1, sizeof *database);
    if (database == NULL) {
        return sn_out_of_memory();
    }
    database->base = (sn_backend){&operations, location, id};
    seen_status status = sn_database_init(database);
    if (status != SEEN_OK) {
        close_backend(&database->base);
        return status;
    }
    *backend = &database->base;
    return SEEN_OK;
}
