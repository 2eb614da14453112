/* A queue of release 1.1 beside a file. It is migrated inside its own database, in short
 * transactions. The old tables stay whole until the last of those drops them, so whoever only reads
 * never needs the current tables. */
#include <stdlib.h>

#include "core/bytes.h"
#include "queue/migration/old_queue.h"
#include "queue/migration/old_row.h"
#include "queue/sqlite/sqlite.h"
#include "queue/sqlite/state.h"
#include "util/error.h"
#include "util/system.h"

enum {
    PAGE = 1024
};

typedef struct old_sqlite {
    sn_old_queue base;
    sn_database *database;
    int64_t version; /* as of the last transaction */
    bool has_ended;  /* the migration needs no further step */
} old_sqlite;

/* A migration renames two tables, so a query comes in two forms. `sql` is a macro that makes the
 * query from the prefix of their names. */
#define EITHER(self, sql) ((self)->version == SN_OLD_TABLES ? sql("") : sql("old_"))

#define IS_SOUND                                                                                   \
    "(kind IN (0, 1, 2) AND typeof(time) = 'integer' AND time >= 0 AND typeof(hash) = 'blob' AND " \
    "length(hash) = 16)"
#define ROWS(prefix) "SELECT hash, kind, time, bytes FROM " prefix "entries WHERE "
#define BY_NAME(prefix) ROWS(prefix) "hash = ?"
#define IN_ANY_ORDER(prefix) ROWS(prefix) "hash > ? ORDER BY hash LIMIT 1024"
#define BY_TIME(prefix)                                                                            \
    ROWS(prefix)                                                                                   \
    "kind = ?1 AND time <= ?2 AND (time, hash) > (?3, ?4) AND " IS_SOUND                           \
    " ORDER BY time, hash LIMIT 1024"
/* An item's latest row counts, unless it has an entry. There are at most 10,000 rows. */
#define GIVEN_UP(prefix)                                                                           \
    "SELECT hash, 3, time, bytes FROM " prefix "given_up AS listed WHERE id IN (SELECT max(id) "   \
    "FROM " prefix "given_up GROUP BY hash) AND NOT EXISTS (SELECT 1 FROM " prefix "entries "      \
    "WHERE hash = listed.hash) ORDER BY id"
#define COUNTS(prefix)                                                                             \
    "SELECT total(kind < 2 AND time <= ?1), total(kind = 0 AND time > ?1), total(kind = 1 AND "    \
    "time > ?1), total(kind = 2), coalesce(min(CASE WHEN kind < 2 THEN time END), ?1), "           \
    "count(*) - total(" IS_SOUND "), (SELECT max(given_up, 0) FROM totals), "                      \
    "(SELECT count(*) FROM " prefix "given_up) FROM " prefix "entries"

_Static_assert(PAGE == 1024 && SN_OLD_PARKED == 2 && SN_OLD_GIVEN_UP == 3, "see the SQL");

/* The columns of COUNTS. It has one more, which only makes it fail if `given_up` is missing. */
enum {
    WAITING,
    DELAYED,
    RUNNING,
    PARKED,
    EARLIEST,
    UNSOUND,
    TALLY,
    COLUMNS
};

static old_sqlite *old_sqlite_of(sn_old_queue *old) {
    return (old_sqlite *)old;
}

static seen_status read_version(sn_database *database, void *context) {
    old_sqlite *self = context;
    return sn_database_get(database, "PRAGMA user_version", SN_NO_VALUES, &self->version, 1);
}

/* ---- Rows ---- */

/* Where a listing has come to. */
typedef struct position {
    int64_t time;
    uint8_t name[SN_NAME_SIZE];
    size_t name_size; /* 0 before the first row of that time */
} position;

typedef struct reading {
    sn_rows *rows;
    uint64_t now;
    position last;
} reading;

static seen_status read_row(void *context, sqlite3_stmt *result) {
    reading *read = context;
    const uint8_t *name = sn_name_in_column(result, 0);
    bool has_name = name != NULL;
    const void *bytes = sqlite3_column_blob(result, 3);
    read->last = (position){.time = sqlite3_column_int64(result, 2), .name_size = SN_NAME_SIZE};
    memcpy(read->last.name, has_name ? name : (uint8_t[SN_NAME_SIZE]){0}, SN_NAME_SIZE);
    sn_old_row row = {has_name ? (uint64_t)sqlite3_column_int64(result, 1) : UINT64_MAX,
                      (uint64_t)read->last.time,
                      sn_name_decode(read->last.name),
                      {bytes != NULL ? bytes : "", (size_t)sqlite3_column_bytes(result, 3)}};
    return sn_append_old_row(read->rows, &row, read->now);
}

/* Appends the next page of the rows of one kind, whose times are at most `until`. */
static seen_status read_by_time(const old_sqlite *self, int64_t kind, int64_t until,
                                reading *read) {
    position after = read->last;
    sn_values values = SN_VALUES(kind, until, after.time);
    values.blobs[0] = (seen_item){after.name, after.name_size};
    return sn_database_query(self->database, EITHER(self, BY_TIME), values, read_row, read);
}

static seen_status read_given_up(const old_sqlite *self, reading *read) {
    return sn_database_query(self->database, EITHER(self, GIVEN_UP), SN_NO_VALUES, read_row, read);
}

static seen_status read_counts(const old_sqlite *self, uint64_t now, int64_t columns[COLUMNS]) {
    SN_TRY(sn_database_get(self->database, EITHER(self, COUNTS), SN_VALUES((int64_t)now), columns,
                           COLUMNS));
    return columns[UNSOUND] == 0 || self->base.mode != SN_KEEP_ALL
               ? SEEN_OK
               : sn_queue_damaged(self->base.backend, "an entry does not decode");
}

/* ---- Reading ---- */

typedef struct request request;

/* A call that reads the old tables. */
struct request {
    old_sqlite *self;
    seen_status (*read)(const request *wanted, reading *read);
    sn_rows *rows;
    seen_queue_info *info;
    const sn_change *changes;
    size_t count;
    sn_entry_state state;
    sn_cursor *cursor;
};

/* If the migration has ended since the queue was opened, the old half is empty. */
static seen_status read_old_tables(sn_database *database, void *context) {
    const request *wanted = context;
    SN_TRY(read_version(database, wanted->self));
    if (wanted->self->version == SN_CURRENT_TABLES) {
        return SEEN_OK;
    }
    size_t first = wanted->rows->count;
    SN_TRY(wanted->read(wanted, &(reading){.rows = wanted->rows, .now = sn_unix_us()}));
    return sn_expect_no_damage(&database->base, wanted->rows, first);
}

static seen_status run(request wanted) {
    return sn_database_run(wanted.self->database, SN_READING, read_old_tables, &wanted);
}

static seen_status count_rows(const request *wanted, reading *read) {
    int64_t columns[COLUMNS];
    SN_TRY(read_counts(wanted->self, read->now, columns));
    *wanted->info = (seen_queue_info){
        .waiting = (uint64_t)columns[WAITING],
        .delayed = (uint64_t)columns[DELAYED],
        .running = (uint64_t)columns[RUNNING],
        .given_up = (uint64_t)columns[TALLY],
        .unrecorded = (uint64_t)columns[PARKED],
        .oldest_ms = (read->now - sn_min(read->now, (uint64_t)columns[EARLIEST])) / 1000,
        .bytes = sn_database_size(wanted->self->database)};
    return SEEN_OK;
}

static seen_status count_entries(sn_old_queue *old, seen_queue_info *info) {
    return run((request){old_sqlite_of(old), count_rows, &(sn_rows){0}, .info = info});
}

static seen_status find_rows(const request *wanted, reading *read) {
    for (size_t i = 0; i < wanted->count; i++) {
        uint8_t name[SN_NAME_SIZE];
        sn_name_encode(wanted->changes[i].hash, name);
        SN_TRY(sn_database_query(wanted->self->database, EITHER(wanted->self, BY_NAME),
                                 (sn_values){.blobs = {{name, sizeof name}}}, read_row, read));
    }
    return SEEN_OK;
}

static seen_status find_entries(sn_old_queue *old, const sn_change *changes, size_t count,
                                sn_rows *rows) {
    return run((request){old_sqlite_of(old), find_rows, rows, .changes = changes, .count = count});
}

static seen_status read_page(const old_sqlite *self, sn_entry_state state, reading *read) {
    position after = read->last;
    switch (state) {
    case SN_WAITING:
        return read_by_time(self, SN_OLD_DUE, (int64_t)read->now, read);
    case SN_DELAYED:
        read->last.time = after.name_size > 0 ? after.time : (int64_t)read->now + 1;
        return read_by_time(self, SN_OLD_DUE, INT64_MAX, read);
    case SN_RUNNING:
        return read_by_time(self, SN_OLD_RUNNING, INT64_MAX, read);
    case SN_UNRECORDED:
        return read_by_time(self, SN_OLD_PARKED, INT64_MAX, read);
    case SN_GIVEN_UP:
        return read_given_up(self, read);
    case SN_EVERY_STATE:
        return sn_database_query(self->database, EITHER(self, IN_ANY_ORDER),
                                 (sn_values){.blobs = {{after.name, after.name_size}}}, read_row,
                                 read);
    default:
        return SEEN_OK;
    }
}

static seen_status list_rows(const request *wanted, reading *read) {
    sn_cursor *cursor = wanted->cursor;
    _Static_assert(sizeof(position) <= sizeof cursor->bytes, "a cursor holds a position");
    memcpy(&read->last, cursor->bytes, cursor->size);
    size_t first = read->rows->count;
    SN_TRY(read_page(wanted->self, wanted->state, read));
    memcpy(cursor->bytes, &read->last, cursor->size = sizeof read->last);
    cursor->is_at_end = wanted->state == SN_GIVEN_UP || read->rows->count - first < PAGE;
    return SEEN_OK;
}

static seen_status list_entries(sn_old_queue *old, sn_entry_state state, sn_cursor *cursor,
                                sn_rows *rows) {
    cursor->is_at_end = true;
    return run((request){old_sqlite_of(old), list_rows, rows, .state = state, .cursor = cursor});
}

static seen_status has_moved(sn_old_queue *old, bool *any) {
    *any = old_sqlite_of(old)->version == SN_CURRENT_TABLES;
    return SEEN_OK;
}

/* ---- Migrating ---- */

/* Makes whichever tables of release 1.1 are missing, and the index by which they are read. */
static const char old_schema[] =
    "CREATE TABLE IF NOT EXISTS entries (hash BLOB PRIMARY KEY, kind, time, bytes) WITHOUT ROWID;"
    "CREATE INDEX IF NOT EXISTS by_time ON entries (kind, time);"
    "CREATE TABLE IF NOT EXISTS given_up (id INTEGER PRIMARY KEY, hash, time, bytes);"
    "CREATE TABLE IF NOT EXISTS totals (entries, given_up)";

/* From here on, every statement of release 1.1 on entries fails. The table `totals` stays for now,
 * since a worker of that release which does not find it makes its tables and its triggers again. */
static const char fencing[] = "DROP TRIGGER IF EXISTS gain; DROP TRIGGER IF EXISTS loss;"
                              "DROP TRIGGER IF EXISTS trim;"
                              "ALTER TABLE entries RENAME TO old_entries;"
                              "ALTER TABLE given_up RENAME TO old_given_up;"
                              "CREATE TABLE progress (kind INTEGER, time INTEGER, hash BLOB);"
                              "INSERT INTO progress VALUES (0, 0, x''); PRAGMA user_version = 1";

static const char ending[] = "DROP TABLE old_entries; DROP TABLE old_given_up; DROP TABLE totals;"
                             "DROP TABLE progress; PRAGMA user_version = 2";

_Static_assert(SN_MIGRATING_TABLES == 1 && SN_CURRENT_TABLES == 2, "see the SQL");

/* Only VACUUM can make an existing database give back its free pages from then on, and it cannot
 * run inside a transaction. If it fails, as for lack of disk, the queue works all the same. */
static seen_status enable_shrinking(sn_database *database, void *unused) {
    (void)unused;
    int64_t is_enabled;
    SN_TRY(sn_database_get(database, "PRAGMA auto_vacuum", SN_NO_VALUES, &is_enabled, 1));
    if (is_enabled) {
        return SEEN_OK;
    }
    SN_TRY(sn_database_execute(database, "COMMIT"));
    (void)sn_database_execute(database, "PRAGMA auto_vacuum = FULL; VACUUM");
    return sn_database_execute(database, "BEGIN IMMEDIATE");
}

/* A worker that was killed while it made the database has left it with no tables. */
static seen_status begin(sn_database *database, void *context) {
    old_sqlite *self = context;
    SN_TRY(read_version(database, self));
    if (self->version != SN_OLD_TABLES) {
        return SEEN_OK;
    }
    int64_t tables;
    SN_TRY(sn_database_get(database,
                           "SELECT count(*) FROM sqlite_master WHERE type = 'table' AND "
                           "name IN ('entries', 'given_up', 'totals')",
                           SN_NO_VALUES, &tables, 1));
    self->base.was_damaged = tables > 0 && tables < 3;
    if (tables == 0 || self->base.mode != SN_KEEP_ALL) {
        SN_TRY(sn_database_execute(database, old_schema));
    }
    SN_TRY(read_counts(self, 0, (int64_t[COLUMNS]){0}));
    SN_TRY(sn_database_execute(database, fencing));
    return sn_database_execute(database, database->schema->sql);
}

typedef struct progress {
    int64_t kind; /* an sn_old_kind */
    reading read;
} progress;

static seen_status read_progress(void *context, sqlite3_stmt *result) {
    progress *made = context;
    position *last = &made->read.last;
    made->kind = sqlite3_column_int64(result, 0);
    last->time = sqlite3_column_int64(result, 1);
    const void *name = sn_name_in_column(result, 2);
    if (name != NULL) {
        memcpy(last->name, name, last->name_size = SN_NAME_SIZE);
    }
    return SEEN_OK;
}

static seen_status save_rows(old_sqlite *self, sn_transaction *transaction) {
    const sn_rows *rows = &transaction->rows;
    SN_TRY(self->base.mode == SN_KEEP_ALL ? sn_expect_sound_rows(transaction) : SEEN_OK);
    for (size_t i = 0; i < rows->count; i++) {
        sn_entry entry = rows->rows[i].entry;
        entry.time += transaction->state.offset;
        entry.heard += transaction->state.offset;
        self->base.lost_entries += rows->rows[i].is_damaged;
        SN_TRY(rows->rows[i].is_damaged
                   ? SEEN_OK
                   : sn_save_entry(transaction, NULL, rows->rows[i].hash, &entry));
    }
    return SEEN_OK;
}

static seen_status drop_old_tables(old_sqlite *self) {
    self->database->was_emptied = true;
    self->has_ended = true;
    return sn_database_execute(self->database, ending);
}

/* Copies the next page. The given-up rows are the last page. */
static seen_status take_step(sn_transaction *transaction, void *context) {
    old_sqlite *self = context;
    SN_TRY(read_version(self->database, self));
    if (self->version != SN_MIGRATING_TABLES) {
        self->has_ended = true;
        return SEEN_OK;
    }
    if (self->base.mode == SN_KEEP_NONE) {
        return drop_old_tables(self);
    }
    progress made = {-1, {.rows = &transaction->rows, .now = sn_unix_us()}};
    SN_TRY(sn_database_query(self->database, "SELECT kind, time, hash FROM progress", SN_NO_VALUES,
                             read_progress, &made));
    if (made.kind < SN_OLD_DUE || made.kind > SN_OLD_GIVEN_UP) {
        return sn_queue_damaged(self->base.backend, "the progress of its migration is lost");
    }
    if (made.kind == SN_OLD_GIVEN_UP) {
        int64_t columns[COLUMNS];
        SN_TRY(read_counts(self, 0, columns));
        self->base.lost_entries += (uint64_t)columns[UNSOUND];
        transaction->state.given_up = (uint64_t)columns[TALLY];
        SN_TRY(read_given_up(self, &made.read));
        SN_TRY(save_rows(self, transaction));
        return drop_old_tables(self);
    }
    SN_TRY(read_by_time(self, made.kind, INT64_MAX, &made.read));
    SN_TRY(save_rows(self, transaction));
    if (transaction->rows.count < PAGE) {
        made = (progress){.kind = made.kind + 1};
    }
    sn_values values = SN_VALUES(made.kind, made.read.last.time);
    values.blobs[0] = (seen_item){made.read.last.name, made.read.last.name_size};
    return sn_database_do(self->database, "UPDATE progress SET kind = ?, time = ?, hash = ?",
                          values);
}

static seen_status take_all_steps(old_sqlite *self) {
    sn_store *store = self->base.backend->store;
    SN_TRY(store->ops->upgrade(store));
    SN_TRY(sn_database_run(self->database, SN_WRITING, begin, self));
    SN_TRY(sn_database_run(self->database, SN_WRITING, enable_shrinking, NULL));
    while (!self->has_ended) {
        SN_TRY(sn_transact(self->database, SN_MAKING, self->base.mode != SN_KEEP_ALL, take_step,
                           self));
    }
    return SEEN_OK;
}

/* A repair sets a database that SQLite cannot read aside, as it does with a current one. The mark
 * then has the backend's own repair start the queue afresh. */
static seen_status migrate(sn_old_queue *old) {
    old_sqlite *self = old_sqlite_of(old);
    seen_status status = take_all_steps(self);
    if (status != SEEN_ERR_FORMAT || old->mode == SN_KEEP_ALL || !self->database->is_damaged) {
        return status;
    }
    SN_TRY(sn_queue_mark(old->backend));
    return sn_database_set_aside(self->database, &old->set_aside);
}

/* ---- Opening ---- */

/* A database that cannot be opened at all is left to the backend, which knows what to say or do. */
seen_status sn_old_sqlite_open(const sn_stored *stored, sn_migration_mode mode,
                               sn_old_queue **old) {
    static const sn_old_queue_ops operations = {count_entries, find_entries, list_entries,
                                                has_moved, migrate};
    old_sqlite *self = calloc(1, sizeof *self);
    *old = (sn_old_queue *)self;
    if (self == NULL) {
        return sn_out_of_memory();
    }
    *self = (old_sqlite){.base = {.ops = &operations, .mode = mode}, .version = SN_CURRENT_TABLES};
    SN_TRY(sn_sqlite_backend_new(stored, &self->base.backend));
    self->base.backend->serves_migration = true;
    self->database = sn_database_of(self->base.backend);
    seen_status status = sn_database_run(self->database, SN_READING, read_version, self);
    self->base.stage = self->version == SN_CURRENT_TABLES ? SN_NO_OLD_QUEUE : SN_UNMIGRATED;
    return status == SEEN_ERR_FORMAT ? SEEN_OK : status;
}
