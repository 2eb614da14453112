/* The SQLite database that keeps the queue of a filter in a file or in memory: its connection, its
 * transactions and its statements. What its tables hold is the business of table.h. */
#ifndef SEEN_QUEUE_SQLITE_DATABASE_H
#define SEEN_QUEUE_SQLITE_DATABASE_H

#include <sqlite3.h>
#include <sys/types.h>

#include "queue/backend.h"
#include "queue/sqlite/files.h"
#include "queue/sqlite/turn.h"
#include "util/latch.h"

enum {
    SN_MAX_STATEMENTS = 48
};

/* The database's user_version. */
enum {
    SN_OLD_TABLES = 0, /* those of release 1.1 */
    SN_MIGRATING_TABLES = 1,
    SN_CURRENT_TABLES = 2
};

typedef struct sn_database sn_database;

/* What the database needs from the code that knows its tables. */
typedef struct sn_schema {
    const char *sql; /* makes the tables of a new database */
    /* Follows each transaction, while other threads are still kept out. It is also called, as for
     * one that was not committed, when the connection is closed. */
    void (*end)(sn_database *database, bool committed);
} sn_schema;

struct sn_database {
    sn_backend base;
    const sn_schema *schema;
    const char *path;
    uint32_t timeout_ms;
    bool in_memory;
    sn_database_files files;
    pid_t process; /* that made this backend; a child of fork has another id */

    sn_latch latch; /* guards the rest */
    sn_turn turn;
    sqlite3 *connection; /* NULL until the database is needed and exists */
    struct {
        const char *sql;
        sqlite3_stmt *prepared;
    } statements[SN_MAX_STATEMENTS];

    int wal_pages;     /* the log's length after this connection's last commit */
    int checkpoint_at; /* the length at which the next checkpoint is due */

    /* These four tell of the latest transaction. */
    bool has_committed; /* it has written to the log */
    bool is_damaged;    /* SQLite has found the file unsound, or a table missing */
    bool was_emptied;   /* the work sets this to have the files' room given back at once */
    /* The work sets this if the database lacks writes that it once had. Its log must then stay
     * until someone writes. */
    bool is_behind;
};

static inline sn_database *sn_database_of(sn_backend *backend) {
    return (sn_database *)backend;
}

/* What a transaction does. */
typedef enum sn_access {
    SN_READING,
    SN_WRITING,
    SN_MAKING /* it writes, and creates the database if there is none */
} sn_access;

/* Works out the database's path, but does not open it. `database` starts zeroed but for `base`,
 * and must be freed even on failure. */
seen_status sn_database_init(sn_database *database, const sn_schema *schema);
void sn_database_free(sn_database *database);

typedef seen_status (*sn_database_fn)(sn_database *database, void *context);

/* Runs `work` in a transaction, which is rolled back if `work` fails. If there is no database and
 * `access` is not SN_MAKING, this succeeds without running `work`. */
seen_status sn_database_run(sn_database *database, sn_access access, sn_database_fn work,
                            void *context);

/* The bytes of the database's main file and its log, or 0 in memory. */
uint64_t sn_database_size(const sn_database *database);

/* If the last transaction found the database's file damaged, this renames that file, so that a new
 * database can be made, and gives its new path. Otherwise `*new_path` is NULL. */
seen_status sn_database_set_aside(sn_database *database, const char **new_path);

/* A URI with which SQLite reads the file at `path` alone, with no log and no locks. Free it with
 * sqlite3_free. It is NULL if there is no memory. */
char *sn_unlocked_uri(const char *path);

/* ---- Statements, for use inside a transaction ----
 *
 * `sql` must be a string literal, since its address finds the statement that was prepared for it.
 */

/* A statement's parameters: the numbers, and then those blobs whose `data` is not NULL. */
typedef struct sn_values {
    const int64_t *numbers;
    size_t count;
    seen_item blobs[2];
} sn_values;

#define SN_NO_VALUES ((sn_values){0})
#define SN_VALUES(...)                                                                             \
    ((sn_values){.numbers = (int64_t[]){__VA_ARGS__},                                              \
                 .count = sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)})

/* Reads one result. It may run other statements. */
typedef seen_status (*sn_result_fn)(void *context, sqlite3_stmt *result);

seen_status sn_database_query(sn_database *database, const char *sql, sn_values values,
                              sn_result_fn each_result, void *context);
/* Runs any number of statements, which are not kept. `sql` need not be a literal. */
seen_status sn_database_execute(sn_database *database, const char *sql);
/* Runs a statement that has no results. */
seen_status sn_database_do(sn_database *database, const char *sql, sn_values values);
/* Runs a query that must have a result, and gives its first `count` columns. */
seen_status sn_database_get(sn_database *database, const char *sql, sn_values values,
                            int64_t *columns, size_t count);

/* The entry's name in that column of a result, or NULL if the column holds anything else. */
const uint8_t *sn_name_in_column(sqlite3_stmt *result, int column);

#endif
