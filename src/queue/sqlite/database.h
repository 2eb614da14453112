/* The SQLite database that keeps the queue of a filter in a file or in memory: its files, its
 * connection and its transactions. */
#ifndef SEEN_QUEUE_SQLITE_DATABASE_H
#define SEEN_QUEUE_SQLITE_DATABASE_H

#include <sqlite3.h>
#include <sys/types.h>

#include "queue/backend.h"
#include "util/latch.h"

enum {
    SN_MAX_STATEMENTS = 32
};

/* Which of the queues beside a file to delete. Each queue is named by its filter's id. */
typedef enum sn_sweep {
    SN_SWEEP_OWN,    /* the queue with the given id */
    SN_SWEEP_OTHERS, /* every queue with another id */
    SN_SWEEP_ALL
} sn_sweep;

typedef struct sn_database {
    sn_backend base;
    pid_t process; /* that made this backend; a child of fork has another id */
    char *path;
    sn_latch latch;      /* guards the connection and the statements */
    sqlite3 *connection; /* NULL until the database is needed and exists */
    sqlite3_stmt *statements[SN_MAX_STATEMENTS];
    seen_status (*set_up)(struct sn_database *database); /* readies each new connection */
} sn_database;

static inline sn_database *sn_database_of(sn_backend *backend) {
    return (sn_database *)backend;
}

/* What a transaction does. */
typedef enum sn_access {
    SN_READING,
    SN_WRITING,
    SN_MAKING /* it writes, and creates the database if there is none */
} sn_access;

/* Works out the database's path, but does not open it. `database` starts zeroed but for `base`
 * and `set_up`. */
seen_status sn_database_init(sn_database *database);
void sn_database_free(sn_database *database);

/* Runs `work` in a transaction, which is rolled back if `work` fails. If there is no database and
 * `access` is not SN_MAKING, this succeeds without running `work`. */
seen_status sn_database_run(sn_database *database, sn_access access,
                            seen_status (*work)(sn_database *database, void *context),
                            void *context);

/* For `set_up`: runs `schema` unless the first statement can be prepared without that, and prepares
 * the statements. */
seen_status sn_database_prepare(sn_database *database, const char *schema, const char *const *texts,
                                size_t count);

/* The next three are for use inside a transaction. */

/* Runs the statement up to its next result. `*found` says whether there is one. */
seen_status sn_database_step(sn_database *database, sqlite3_stmt *statement, bool *found);
seen_status sn_database_execute(sn_database *database, const char *sql);
/* The bytes that the database takes on its disk, or 0 in memory. */
uint64_t sn_database_size(const sn_database *database);

/* Deletes the databases that `which` and `id` choose, beside the file at `location`. */
void sn_database_sweep(const sn_location *location, uint64_t id, sn_sweep which);

#endif
