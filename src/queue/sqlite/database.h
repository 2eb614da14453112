/* The SQLite database that keeps the queue of a filter in a file or in memory: its connection, its
 * transactions, and the statements that sqlite.c runs on it. */
#ifndef SEEN_QUEUE_SQLITE_DATABASE_H
#define SEEN_QUEUE_SQLITE_DATABASE_H

#include <sqlite3.h>
#include <sys/types.h>

#include "queue/backend.h"
#include "util/latch.h"

/* A statement takes its parameters from an sn_row: ?1 is the hash, ?2 the kind, ?3 the time and ?4
 * the bytes. Each statement uses only those that it needs. */
typedef enum sn_statement {
    SN_SQL_FIND,     /* gives the row with this hash */
    SN_SQL_FIRST,    /* gives the earliest row of this kind, up to this time */
    SN_SQL_ALL,      /* gives the parked rows, or for SN_ROW_DUE the due and the running rows */
    SN_SQL_PUT,      /* inserts or replaces the row */
    SN_SQL_DELETE,   /* deletes the row with this hash */
    SN_SQL_COUNT,    /* counts this kind: all rows, those up to this time, and the earliest time */
    SN_SQL_TOTALS,   /* gives the number of rows in `entries`, and of entries ever given up */
    SN_SQL_TALLY,    /* raises the number of entries ever given up by the row's `time` */
    SN_SQL_GIVE_UP,  /* appends the row to the given-up list */
    SN_SQL_GIVEN_UP, /* gives the rows of that list */
    SN_STATEMENTS
} sn_statement;

typedef struct sn_database {
    sn_backend base;
    pid_t process; /* that made this backend; a child of fork has another id */
    char *path;
    sn_latch latch;      /* guards the connection and the statements */
    sqlite3 *connection; /* NULL until the database is needed and exists */
    sqlite3_stmt *statements[SN_STATEMENTS];
} sn_database;

/* What a transaction does. */
typedef enum sn_access {
    SN_READING,
    SN_WRITING,
    SN_MAKING /* it writes, and creates the database if there is none */
} sn_access;

/* Works out the database's path, but does not open it. `database` starts zeroed but for `base`. */
seen_status sn_database_init(sn_database *database);
void sn_database_free(sn_database *database);

/* Runs `work` in a transaction, which is rolled back if `work` fails. If there is no database and
 * `access` is not SN_MAKING, this succeeds without running `work`. */
seen_status sn_database_run(sn_database *database, sn_access access,
                            seen_status (*work)(sn_database *database, void *context),
                            void *context);

/* The next four are for use inside a transaction. */

/* Binds the row to the statement's parameters, and returns the statement, ready for its steps. */
sqlite3_stmt *sn_database_start(sn_database *database, sn_statement statement, const sn_row *row);
/* Runs the statement up to its next result. `*found` says whether there is one. */
seen_status sn_database_step(sn_database *database, sqlite3_stmt *statement, bool *found);
/* Runs a statement that has no results. */
seen_status sn_database_do(sn_database *database, sn_statement statement, const sn_row *row);
/* Deletes every row, and zeroes the totals. It has the form of a `work`. */
seen_status sn_database_empty(sn_database *database, void *unused);

/* Deletes the databases that `which` and `id` choose, beside the file at `location`. */
void sn_database_sweep(const sn_location *location, uint64_t id, sn_sweep which);

#endif
