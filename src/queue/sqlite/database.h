/* The SQLite database beside a filter's file, and the statements that a shelf runs on it. */
#ifndef SEEN_QUEUE_SQLITE_DATABASE_H
#define SEEN_QUEUE_SQLITE_DATABASE_H

#include <sqlite3.h>
#include <sys/types.h>

#include "queue/shelf.h"
#include "util/latch.h"

/* Each takes the parameters that it needs of a row: ?1 its hash, ?2 its kind, ?3 its time, ?4 its
 * bytes. */
typedef enum sn_statement {
    SN_SQL_FIND,
    SN_SQL_FIRST, /* of this kind, up to this time */
    SN_SQL_ALL,   /* the parked, or the others */
    SN_SQL_PUT,
    SN_SQL_DELETE,
    SN_SQL_COUNT, /* of this kind: all, those up to this time, and the earliest time */
    SN_SQL_TOTALS,
    SN_SQL_TALLY, /* raises it by the time */
    SN_SQL_GIVE_UP,
    SN_SQL_GIVEN_UP,
    SN_STATEMENTS
} sn_statement;

typedef struct sn_database {
    sn_shelf shelf;
    pid_t process;
    char *path;
    sn_latch latch; /* for the rest */
    sqlite3 *connection;
    sqlite3_stmt *statements[SN_STATEMENTS];
} sn_database;

typedef enum sn_access {
    SN_READING,
    SN_WRITING,
    SN_MAKING
} sn_access;

/* `database` starts zeroed but for its shelf. */
seen_status sn_database_init(sn_database *database);
void sn_database_free(sn_database *database);

/* Runs `work` in a transaction, or not at all if there is no database and it is not to be made. */
seen_status sn_database_run(sn_database *database, sn_access access,
                            seen_status (*work)(sn_database *database, void *context),
                            void *context);

/* Starts a statement. Then each step sets `*found`, and leaves a result in the statement. */
sqlite3_stmt *sn_database_start(sn_database *database, sn_statement statement, const sn_row *row);
seen_status sn_database_step(sn_database *database, sqlite3_stmt *statement, bool *found);
/* For one with no results. */
seen_status sn_database_do(sn_database *database, sn_statement statement, const sn_row *row);
seen_status sn_database_empty(sn_database *database, void *unused);

/* Deletes the databases beside the file at `location`. */
void sn_database_sweep(const sn_location *location, uint64_t id, sn_sweep which);

#endif
