/* Opens the SQLite database of a queue, runs transactions on it, and deletes it. The database of
 * the filter FILE is FILE.queue-ID, where ID is the filter's id. docs/format.md describes its
 * tables. */
#include "queue/sqlite/database.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

#define INFIX ".queue-"

/* Turns a result code of SQLite into a status, and sets the last error if that is a failure. */
static seen_status status_of(const sn_database *database, int code) {
    static const seen_status statuses[] = {
        [SQLITE_BUSY] = SEEN_ERR_UNAVAILABLE, [SQLITE_FULL] = SEEN_ERR_FULL,
        [SQLITE_NOMEM] = SEEN_ERR_MEMORY,     [SQLITE_PERM] = SEEN_ERR_DENIED,
        [SQLITE_READONLY] = SEEN_ERR_DENIED,  [SQLITE_CANTOPEN] = SEEN_ERR_DENIED,
        [SQLITE_CORRUPT] = SEEN_ERR_FORMAT,   [SQLITE_NOTADB] = SEEN_ERR_FORMAT};
    if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE) {
        return SEEN_OK;
    }
    seen_status status = code <= SQLITE_NOTADB ? statuses[code] : SEEN_OK;
    return sn_fail(status != SEEN_OK ? status : SEEN_ERR_IO, "the queue in %s: %s", database->path,
                   sqlite3_errstr(code));
}

seen_status sn_database_execute(sn_database *database, const char *sql) {
    return status_of(database, sqlite3_exec(database->connection, sql, NULL, NULL, NULL));
}

static void disconnect(sn_database *database) {
    for (size_t i = 0; i < SN_MAX_STATEMENTS; i++) {
        sqlite3_finalize(database->statements[i]);
        database->statements[i] = NULL;
    }
    sqlite3_close(database->connection);
    database->connection = NULL;
}

/* Returns the path with its links resolved, so that it stays right if the program changes its
 * working folder. If that fails, it returns a copy of the path. The caller frees the result. */
static char *absolute_path(const char *path) {
    char *real = realpath(path, NULL);
    return real != NULL ? real : strdup(path);
}

seen_status sn_database_init(sn_database *database) {
    const sn_location *location = database->base.location;
    database->process = sn_process_id();
    database->latch = (sn_latch)SN_LATCH(false);
    if (location->place->address.kind == SN_ADDRESS_MEMORY) {
        database->path = strdup(":memory:");
        return database->path != NULL ? SEEN_OK : sn_out_of_memory();
    }
    char *file = absolute_path(location->name);
    /* A path that SQLite could take for a URI gets a prefix. */
    if (file == NULL || asprintf(&database->path, "%s%s" INFIX "%016" PRIx64,
                                 file[0] == '/' ? "" : "./", file, database->base.id) < 0) {
        database->path = NULL;
    }
    free(file);
    return database->path != NULL ? SEEN_OK : sn_out_of_memory();
}

/* A child of fork must close the connection that it inherited, or SQLite would mistake the parent's
 * locks for the child's. It closes it without SQLite's usual checkpoint of the write-ahead log. If
 * the parent was in a transaction at the fork, the child leaves the connection alone. */
void sn_database_free(sn_database *database) {
    if (database->process == sn_process_id()) {
        disconnect(database);
    } else if (database->connection != NULL && !database->latch.taken) {
        sqlite3_db_config(database->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
        disconnect(database);
    }
    free(database->path);
}

/* Creates the database's file if there is none. The file gets the owner and the mode of the
 * filter's file, since the same workers write both. */
static void make_file(const sn_database *database) {
    struct stat filter;
    int fd = open(database->path, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    if (fd >= 0 && stat(database->base.location->name, &filter) == 0) {
        (void)!fchown(fd, filter.st_uid, filter.st_gid);
        (void)fchmod(fd, filter.st_mode & 0777);
    }
    if (fd >= 0) {
        (void)close(fd);
    }
}

seen_status sn_database_prepare(sn_database *database, const char *schema, const char *const *texts,
                                size_t count) {
    uint32_t timeout_ms = database->base.location->place->timeout_ms;
    if (sqlite3_prepare_v2(database->connection, texts[0], -1, &database->statements[0], NULL) !=
        SQLITE_OK) {
        /* If two processes switch to WAL at once, SQLite refuses one of them without waiting. So
         * this tries again for a short time. */
        seen_status status = sn_database_execute(database, "PRAGMA journal_mode = WAL");
        for (uint32_t waited = 0;
             status == SEEN_ERR_UNAVAILABLE && waited < sn_min(timeout_ms, 200); waited++) {
            sqlite3_sleep(1);
            status = sn_database_execute(database, "PRAGMA journal_mode = WAL");
        }
        SN_TRY(status);
        SN_TRY(sn_database_execute(database, "BEGIN IMMEDIATE"));
        SN_TRY(sn_database_execute(database, schema));
        SN_TRY(sn_database_execute(database, "COMMIT"));
    }
    for (size_t i = 0; i < count; i++) {
        sqlite3_finalize(database->statements[i]);
        SN_TRY(status_of(database, sqlite3_prepare_v2(database->connection, texts[i], -1,
                                                      &database->statements[i], NULL)));
    }
    return SEEN_OK;
}

static seen_status open_connection(sn_database *database) {
    uint32_t timeout_ms = database->base.location->place->timeout_ms;
    SN_TRY(status_of(database, sqlite3_open_v2(database->path, &database->connection,
                                               SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL)));
    sqlite3_busy_timeout(database->connection, (int)sn_min(timeout_ms, INT32_MAX));
    SN_TRY(sn_database_execute(database, "PRAGMA synchronous = NORMAL"));
    return database->set_up(database);
}

/* Makes sure that the database is open, and fails if its file has been deleted or moved since it
 * was opened. If there is no database and `make` is not set, the connection stays NULL. */
static seen_status connect_database(sn_database *database, bool make) {
    bool in_memory = database->base.location->place->address.kind == SN_ADDRESS_MEMORY;
    if (database->connection != NULL) {
        int moved = 0;
        (void)sqlite3_file_control(database->connection, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
        return moved && !in_memory
                   ? sn_fail(SEEN_ERR_LOST,
                             "the queue in %s was deleted or moved since it was opened",
                             database->path)
                   : SEEN_OK;
    }
    if (!make && (in_memory || (access(database->path, F_OK) != 0 &&
                                (errno == ENOENT || errno == ENAMETOOLONG)))) {
        return SEEN_OK;
    }
    if (!in_memory) {
        make_file(database);
    }
    seen_status status = open_connection(database);
    if (status != SEEN_OK) {
        disconnect(database);
    }
    return status;
}

/* Does the work of sn_database_run, while that holds the latch. */
static seen_status transact(sn_database *database, sn_access access,
                            seen_status (*work)(sn_database *database, void *context),
                            void *context) {
    SN_TRY(connect_database(database, access == SN_MAKING));
    if (database->connection == NULL) {
        return SEEN_OK;
    }
    SN_TRY(sn_database_execute(database, access == SN_READING ? "BEGIN" : "BEGIN IMMEDIATE"));
    seen_status status = work(database, context);
    for (size_t i = 0; i < SN_MAX_STATEMENTS; i++) {
        sqlite3_reset(database->statements[i]);
    }
    status = status == SEEN_OK ? sn_database_execute(database, "COMMIT") : status;
    if (status != SEEN_OK) {
        (void)sqlite3_exec(database->connection, "ROLLBACK", NULL, NULL, NULL);
    }
    return status;
}

seen_status sn_database_run(sn_database *database, sn_access access,
                            seen_status (*work)(sn_database *database, void *context),
                            void *context) {
    if (!sn_latch_take(&database->latch, database->base.location->place->timeout_ms)) {
        return status_of(database, SQLITE_BUSY);
    }
    seen_status status = transact(database, access, work, context);
    sn_latch_give(&database->latch);
    return status;
}

seen_status sn_database_step(sn_database *database, sqlite3_stmt *statement, bool *found) {
    int code = sqlite3_step(statement);
    *found = code == SQLITE_ROW;
    return status_of(database, code);
}

uint64_t sn_database_size(const sn_database *database) {
    struct stat file;
    return stat(database->path, &file) == 0 ? (uint64_t)file.st_size : 0;
}

/* Whether the file `name` is a queue's database, or its -wal or -shm file, for the filter file
 * named `base`, and has an id that `which` chooses. */
static bool should_delete(const char *name, const char *base, uint64_t id, sn_sweep which) {
    size_t size = strlen(base);
    if (strncmp(name, base, size) != 0 || strncmp(name + size, INFIX, strlen(INFIX)) != 0) {
        return false;
    }
    const char *end = name + size + strlen(INFIX);
    return strspn(end, "0123456789abcdef") == 16 &&
           (end[16] == '\0' || strcmp(end + 16, "-wal") == 0 || strcmp(end + 16, "-shm") == 0) &&
           (which == SN_SWEEP_ALL || (strtoull(end, NULL, 16) == id) == (which == SN_SWEEP_OWN));
}

void sn_database_sweep(const sn_location *location, uint64_t id, sn_sweep which) {
    char *path = absolute_path(location->name);
    char *slash = path != NULL ? strrchr(path, '/') : NULL;
    char *folder = slash != NULL ? strndup(path, (size_t)(slash + 1 - path)) : strdup(".");
    DIR *listing = path != NULL && folder != NULL ? opendir(folder) : NULL;
    for (struct dirent *file;
         listing != NULL && (file = readdir(listing)) != NULL;) { // NOLINT(concurrency-mt-unsafe)
        if (should_delete(file->d_name, slash != NULL ? slash + 1 : path, id, which)) {
            (void)unlinkat(dirfd(listing), file->d_name, 0);
        }
    }
    if (listing != NULL) {
        (void)closedir(listing);
    }
    free(folder);
    free(path);
}
