/* Opens the SQLite database of a queue, runs transactions on it, and keeps its write-ahead log
 * short. files.h says where the database is, and docs/format.md describes its tables. */
#include "queue/sqlite/database.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

enum {
    CHECKPOINT_PAGES = 4096, /* of 4 KiB */
    READER_WAIT_MS = 1000,   /* how long a checkpoint waits for those who read the log */
    READER_PAUSE_US = 500,
    IDLE_SECONDS = 1,
    SMALL_FILE = 1 << 20
};

/* With auto_vacuum, each commit cuts the pages that it has freed off the file. */
static const char creation[] = "PRAGMA page_size = 4096; PRAGMA auto_vacuum = FULL;"
                               "PRAGMA journal_mode = OFF; BEGIN; PRAGMA user_version = 2";

/* A commit is not synced, so a power cut can undo it, but cannot damage the database. Some systems
 * have secure_delete on, which would write every page that is freed. The log's file is cut back to
 * twice CHECKPOINT_PAGES after a large transaction, and to nothing by the last connection. */
static const char settings[] = "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = OFF;"
                               "PRAGMA cache_size = -8192; PRAGMA journal_size_limit = 33554432";

/* ---- Errors ---- */

/* Turns a result code of SQLite into a status, and sets the last error if that is a failure. */
static seen_status status_of(sn_database *database, int code) {
    static const seen_status statuses[] = {
        [SQLITE_BUSY] = SEEN_ERR_UNAVAILABLE, [SQLITE_FULL] = SEEN_ERR_FULL,
        [SQLITE_NOMEM] = SEEN_ERR_MEMORY,     [SQLITE_PERM] = SEEN_ERR_DENIED,
        [SQLITE_READONLY] = SEEN_ERR_DENIED,  [SQLITE_CANTOPEN] = SEEN_ERR_DENIED};
    if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE) {
        return SEEN_OK;
    }
    /* Our statements are sound, so the last two come from tables that are not as we left them. */
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR ||
        code == SQLITE_CONSTRAINT) {
        char what[SN_MESSAGE_SIZE];
        (void)snprintf(what, sizeof what, "%s, in %s", sqlite3_errmsg(database->connection),
                       database->path);
        database->is_damaged = true;
        return sn_queue_damaged(&database->base, what);
    }
    seen_status status = code <= SQLITE_CANTOPEN ? statuses[code] : SEEN_OK;
    return sn_fail(status != SEEN_OK ? status : SEEN_ERR_IO, "the queue in %s: %s", database->path,
                   sqlite3_errstr(code));
}

/* ---- Statements ---- */

seen_status sn_database_execute(sn_database *database, const char *sql) {
    return status_of(database, sqlite3_exec(database->connection, sql, NULL, NULL, NULL));
}

static seen_status prepare(sn_database *database, const char *sql, sqlite3_stmt **statement) {
    size_t i = 0;
    while (i < SN_MAX_STATEMENTS - 1 && database->statements[i].sql != sql &&
           database->statements[i].sql != NULL) {
        i++;
    }
    sqlite3_stmt **prepared = &database->statements[i].prepared;
    if (database->statements[i].sql != sql || *prepared == NULL) {
        sqlite3_finalize(*prepared);
        database->statements[i].sql = sql;
        SN_TRY(
            status_of(database, sqlite3_prepare_v2(database->connection, sql, -1, prepared, NULL)));
    }
    *statement = *prepared;
    return SEEN_OK;
}

seen_status sn_database_query(sn_database *database, const char *sql, sn_values values,
                              sn_result_fn each_result, void *context) {
    sqlite3_stmt *statement;
    SN_TRY(prepare(database, sql, &statement));
    int parameter = 0;
    for (size_t i = 0; i < values.count; i++) {
        sqlite3_bind_int64(statement, ++parameter, values.numbers[i]);
    }
    for (size_t i = 0; i < 2 && values.blobs[i].data != NULL; i++) {
        SN_TRY(status_of(database, sqlite3_bind_blob64(statement, ++parameter, values.blobs[i].data,
                                                       values.blobs[i].size, SQLITE_STATIC)));
    }
    seen_status status = SEEN_OK;
    for (int code = SQLITE_ROW; code == SQLITE_ROW && status == SEEN_OK;) {
        code = sqlite3_step(statement);
        status = code == SQLITE_ROW && each_result != NULL ? each_result(context, statement)
                                                           : status_of(database, code);
    }
    sqlite3_reset(statement);
    return status;
}

seen_status sn_database_do(sn_database *database, const char *sql, sn_values values) {
    return sn_database_query(database, sql, values, NULL, NULL);
}

const uint8_t *sn_name_in_column(sqlite3_stmt *result, int column) {
    const uint8_t *name = sqlite3_column_blob(result, column);
    return sqlite3_column_bytes(result, column) == SN_NAME_SIZE ? name : NULL;
}

typedef struct number_row {
    int64_t *columns;
    size_t count;
    bool found;
} number_row;

static seen_status read_numbers(void *context, sqlite3_stmt *result) {
    number_row *row = context;
    for (size_t i = 0; i < row->count; i++) {
        row->columns[i] = sqlite3_column_int64(result, (int)i);
    }
    row->found = true;
    return SEEN_OK;
}

seen_status sn_database_get(sn_database *database, const char *sql, sn_values values,
                            int64_t *columns, size_t count) {
    memset(columns, 0, count * sizeof *columns);
    number_row row = {columns, count, false};
    SN_TRY(sn_database_query(database, sql, values, read_numbers, &row));
    return row.found ? SEEN_OK : sn_queue_damaged(&database->base, "a row is missing");
}

/* ---- Checkpoints, which copy the log into the main file ---- */

/* SQLite calls this after each commit, in the place of its own checkpoints. Those run while others
 * go on writing, so they might never reach the log's end, and the log would never start again. */
static int note_commit(void *context, sqlite3 *connection, const char *schema, int wal_pages) {
    (void)connection;
    (void)schema;
    sn_database *database = context;
    if (wal_pages < database->wal_pages) {
        database->checkpoint_at = CHECKPOINT_PAGES;
    }
    database->wal_pages = wal_pages;
    database->has_committed = true;
    return SQLITE_OK;
}

/* Polls, since SQLite's own waiting can go on behind a reader who has long since caught up. */
static bool checkpoint(sn_database *database, int mode, uint64_t wait_ms) {
    uint64_t deadline = sn_steady_ms() + wait_ms;
    sqlite3_busy_timeout(database->connection, 0);
    int code;
    while ((code = sqlite3_wal_checkpoint_v2(database->connection, NULL, mode, NULL, NULL)) ==
               SQLITE_BUSY &&
           sn_steady_ms() < deadline) {
        sn_sleep_us(READER_PAUSE_US);
    }
    sqlite3_busy_timeout(database->connection, (int)database->timeout_ms);
    return code == SQLITE_OK;
}

/* Whether the files keep room that is no longer needed. To cut the log off slows the writes that
 * follow, so a log that is in use is left alone. */
static bool should_shrink(const sn_database *database) {
    if (database->has_committed || database->is_behind) {
        return database->was_emptied && sn_file_size(&database->files, SN_MAIN_FILE) > SMALL_FILE;
    }
    struct stat wal;
    return stat(database->files.paths[SN_WAL_FILE], &wal) == 0 && wal.st_size > SMALL_FILE &&
           wal.st_mtime + IDLE_SECONDS < (time_t)(sn_unix_ms() / 1000);
}

/* Runs at the end of a writer's turn. A checkpoint that fails, as behind a reader that is stopped,
 * loses nothing. It is tried again once the log has grown as much again. */
static void checkpoint_if_due(sn_database *database) {
    if (should_shrink(database) && checkpoint(database, SQLITE_CHECKPOINT_TRUNCATE, 0)) {
        return;
    }
    if (database->has_committed && database->wal_pages >= database->checkpoint_at) {
        bool is_done = checkpoint(database, SQLITE_CHECKPOINT_RESTART,
                                  sn_min(READER_WAIT_MS, database->timeout_ms / 2));
        database->checkpoint_at = (is_done ? 0 : database->wal_pages) + CHECKPOINT_PAGES;
    }
}

/* ---- The connection ---- */

static void disconnect(sn_database *database) {
    for (size_t i = 0; i < SN_MAX_STATEMENTS; i++) {
        sqlite3_finalize(database->statements[i].prepared);
        database->statements[i].prepared = NULL;
    }
    sqlite3_close(database->connection);
    database->connection = NULL;
    database->wal_pages = 0;
    database->schema->end(database, false);
}

static seen_status open_connection(sn_database *database, const char *path, int flags) {
    SN_TRY(status_of(
        database, sqlite3_open_v2(path, &database->connection, flags | SQLITE_OPEN_NOMUTEX, NULL)));
    /* Without this, SQLite may prepare a statement anew for each value of its parameters. */
    sqlite3_db_config(database->connection, SQLITE_DBCONFIG_ENABLE_QPSG, 1, NULL);
    return SEEN_OK;
}

static seen_status check_version(sn_database *database) {
    int64_t version;
    SN_TRY(sn_database_get(database, "PRAGMA user_version", SN_NO_VALUES, &version, 1));
    if (version == SN_OLD_TABLES || version == SN_MIGRATING_TABLES) {
        return database->base.serves_migration ? SEEN_OK : sn_queue_is_old(&database->base);
    }
    return version == SN_CURRENT_TABLES
               ? SEEN_OK
               : sn_fail(SEEN_ERR_FORMAT,
                         "the queue in %s has version %lld, which this release does not read",
                         database->path, (long long)version);
}

/* Connects to the empty database at `path`, and makes its tables. */
static seen_status create_tables(sn_database *database, const char *path) {
    SN_TRY(open_connection(database, path, SQLITE_OPEN_READWRITE));
    SN_TRY(sn_database_execute(database, creation));
    SN_TRY(sn_database_execute(database, database->schema->sql));
    return sn_database_execute(database, database->in_memory
                                             ? "COMMIT; PRAGMA journal_mode = MEMORY"
                                             : "COMMIT; PRAGMA journal_mode = WAL");
}

static seen_status fill_new_file(void *context, const char *path) {
    seen_status status = create_tables(context, path);
    disconnect(context);
    return status;
}

static bool has_all_files(const sn_database *database) {
    return !sn_file_is_missing(&database->files, SN_MAIN_FILE) &&
           !sn_file_is_missing(&database->files, SN_WAL_FILE) &&
           !sn_file_is_missing(&database->files, SN_SHM_FILE);
}

static seen_status take_turn(sn_database *database) {
    return sn_turn_take(&database->turn, database->timeout_ms) ? SEEN_OK
                                                               : status_of(database, SQLITE_BUSY);
}

static seen_status make_files(sn_database *database) {
    SN_TRY(take_turn(database));
    seen_status status = sn_files_make(&database->files, fill_new_file, database);
    sn_turn_give(&database->turn);
    return status;
}

char *sn_unlocked_uri(const char *path) {
    sqlite3_str *uri = sqlite3_str_new(NULL);
    sqlite3_str_appendall(uri, "file:");
    for (const char *next = path; *next != '\0'; next++) {
        sqlite3_str_appendf(uri, "%%%02x", (unsigned char)*next);
    }
    sqlite3_str_appendall(uri, "?immutable=1");
    return sqlite3_str_finish(uri);
}

/* Opens the main file alone and with no locks, for a user who may not make the other two. */
static seen_status open_without_log(sn_database *database) {
    if (sn_file_size(&database->files, SN_WAL_FILE) > 0) {
        return sn_fail(SEEN_ERR_DENIED,
                       "the queue in %s lacks its -shm file: a user who can write the filter must "
                       "open it first",
                       database->path);
    }
    char *uri = sn_unlocked_uri(database->path);
    seen_status status =
        uri != NULL ? open_connection(database, uri, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI)
                    : sn_out_of_memory();
    sqlite3_free(uri);
    return status;
}

/* Opens the database in its files. `*is_unlocked` is set if the connection takes no locks. */
static seen_status open_files(sn_database *database, sn_access access, bool *is_unlocked) {
    bool may_write = sn_turn_open(&database->turn, database->files.filter);
    if (!has_all_files(database)) {
        seen_status status =
            may_write || access != SN_READING ? make_files(database) : SEEN_ERR_DENIED;
        *is_unlocked = status == SEEN_ERR_DENIED && access == SN_READING;
        SN_TRY(*is_unlocked ? SEEN_OK : status);
    }
    if (*is_unlocked) {
        return open_without_log(database);
    }
    if (may_write) {
        sn_files_follow_filter(&database->files);
    }
    SN_TRY(open_connection(database, database->path, SQLITE_OPEN_READWRITE));
    sqlite3_busy_timeout(database->connection, (int)database->timeout_ms);
    sqlite3_file_control(database->connection, "main", SQLITE_FCNTL_PERSIST_WAL, &(int){1});
    sqlite3_wal_hook(database->connection, note_commit, database);
    return sn_database_execute(database, settings);
}

/* Makes sure that the database is open, and fails if its file has been deleted or moved since it
 * was opened. If there is no database and `access` is not SN_MAKING, the connection stays NULL. */
static seen_status connect_database(sn_database *database, sn_access access, bool *is_unlocked) {
    if (database->connection != NULL) {
        int moved = 0;
        (void)sqlite3_file_control(database->connection, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
        if (!moved || database->in_memory) {
            return SEEN_OK;
        }
        disconnect(database);
        return sn_queue_lost(&database->base,
                             "its database was deleted or moved since it was opened");
    }
    if (access != SN_MAKING &&
        (database->in_memory || sn_file_is_missing(&database->files, SN_MAIN_FILE))) {
        return SEEN_OK;
    }
    seen_status status = database->in_memory ? create_tables(database, database->path)
                                             : open_files(database, access, is_unlocked);
    status = status == SEEN_OK ? check_version(database) : status;
    if (status != SEEN_OK) {
        disconnect(database);
    }
    return status;
}

seen_status sn_database_init(sn_database *database, const sn_schema *schema) {
    const sn_location *location = database->base.location;
    database->schema = schema;
    database->timeout_ms = (uint32_t)sn_min(location->place->timeout_ms, INT32_MAX);
    database->in_memory = location->place->address.kind == SN_ADDRESS_MEMORY;
    database->process = sn_process_id();
    database->latch = (sn_latch)SN_LATCH(false);
    database->checkpoint_at = CHECKPOINT_PAGES;
    SN_TRY(database->in_memory ? SEEN_OK
                               : sn_files_locate(&database->files, location, database->base.id));
    database->path = database->in_memory ? ":memory:" : database->files.paths[SN_MAIN_FILE];
    return SEEN_OK;
}

/* SQLite makes a checkpoint when the last connection closes. A writer does not leave it to that
 * connection, whose user may have no right to write.
 *
 * A child of fork must close the connection that it inherited, or SQLite would mistake the parent's
 * locks for the child's. It makes no checkpoint. If the parent was in a transaction at the fork,
 * the child leaves the connection alone. */
void sn_database_free(sn_database *database) {
    if (database->process == sn_process_id()) {
        if (database->wal_pages > 0) {
            (void)sqlite3_wal_checkpoint(database->connection, NULL);
        } else if (database->is_behind && database->connection != NULL) {
            sqlite3_db_config(database->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
        }
        disconnect(database);
    } else if (database->connection != NULL && !database->latch.taken) {
        sqlite3_db_config(database->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
        disconnect(database);
    }
    sn_turn_close(&database->turn);
    sn_files_free(&database->files);
}

/* ---- Transactions ---- */

static seen_status transact(sn_database *database, sn_access access, sn_database_fn work,
                            void *context) {
    database->has_committed = false;
    database->was_emptied = false;
    database->is_behind = false;
    SN_TRY(
        sn_database_do(database, access == SN_READING ? "BEGIN" : "BEGIN IMMEDIATE", SN_NO_VALUES));
    seen_status status = work(database, context);
    status = status == SEEN_OK ? sn_database_do(database, "COMMIT", SN_NO_VALUES) : status;
    if (status != SEEN_OK) {
        (void)sqlite3_exec(database->connection, "ROLLBACK", NULL, NULL, NULL);
    }
    database->schema->end(database, status == SEEN_OK);
    return status;
}

static seen_status write_in_turn(sn_database *database, sn_database_fn work, void *context) {
    SN_TRY(take_turn(database));
    seen_status status = transact(database, SN_WRITING, work, context);
    if (status == SEEN_OK && !database->in_memory) {
        checkpoint_if_due(database);
    } else if (status == SEEN_ERR_FULL) {
        /* On a full disk, the next transaction can then use the log's room again. */
        (void)checkpoint(database, SQLITE_CHECKPOINT_RESTART, 0);
    }
    sn_turn_give(&database->turn);
    return status;
}

/* What a connection with no locks has read is sound only if no writer has come since it opened. */
static seen_status read_unlocked(sn_database *database, sn_database_fn work, void *context) {
    seen_status status = transact(database, SN_READING, work, context);
    disconnect(database);
    return has_all_files(database) ? status_of(database, SQLITE_BUSY) : status;
}

seen_status sn_database_run(sn_database *database, sn_access access, sn_database_fn work,
                            void *context) {
    if (!sn_latch_take(&database->latch, database->timeout_ms)) {
        return status_of(database, SQLITE_BUSY);
    }
    database->is_damaged = false;
    bool is_unlocked = false;
    seen_status status = connect_database(database, access, &is_unlocked);
    if (database->connection != NULL && status == SEEN_OK) {
        status = is_unlocked            ? read_unlocked(database, work, context)
                 : access == SN_READING ? transact(database, SN_READING, work, context)
                                        : write_in_turn(database, work, context);
    }
    sn_latch_give(&database->latch);
    return status;
}

uint64_t sn_database_size(const sn_database *database) {
    return database->in_memory ? 0
                               : sn_file_size(&database->files, SN_MAIN_FILE) +
                                     sn_file_size(&database->files, SN_WAL_FILE);
}

seen_status sn_database_set_aside(sn_database *database, const char **new_path) {
    *new_path = NULL;
    if (!sn_latch_take(&database->latch, database->timeout_ms)) {
        return status_of(database, SQLITE_BUSY);
    }
    seen_status status = SEEN_OK;
    if (database->is_damaged && !database->in_memory) {
        if (database->connection != NULL) {
            (void)checkpoint(database, SQLITE_CHECKPOINT_FULL, READER_WAIT_MS);
        }
        disconnect(database);
        *new_path = database->files.paths[SN_DAMAGED_FILE];
        status = sn_files_set_aside(&database->files);
    }
    sn_latch_give(&database->latch);
    return status;
}
