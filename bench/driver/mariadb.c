/* A MariaDB table whose primary key is the infohash's 20 bytes. The address is a Unix socket. */
#include "driver.h"

#include <mysql.h>
#include <mysqld_error.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_DEADLOCKS = 100,
    PUNCTUATION = 8 /* room for ,(x'') around an item */
};

/* Returns the rows, or NULL for a statement that has none. */
static MYSQL_RES *query(MYSQL *database, const char *statement) {
    for (int attempt = 0; attempt < MAX_DEADLOCKS; attempt++) {
        MYSQL_RES *rows = mysql_query(database, statement) ? NULL : mysql_store_result(database);
        if (mysql_errno(database) == 0) {
            return rows;
        }
        if (mysql_errno(database) != ER_LOCK_DEADLOCK) {
            break;
        }
    }
    die("MariaDB", mysql_error(database));
}

static void *open_table(const char *socket, const seen_options *options) {
    (void)options;
    MYSQL *database = mysql_init(NULL);
    if (mysql_real_connect(database, "localhost", "root", "", NULL, 0, socket, 0) == NULL) {
        die("MariaDB", mysql_error(database));
    }
    query(database, "CREATE DATABASE IF NOT EXISTS bench");
    query(database, "CREATE TABLE IF NOT EXISTS bench.items (hash BINARY(20) PRIMARY KEY)");
    return database;
}

static void close_table(void *database) {
    mysql_close(database);
}

/* Runs `head`, the items as a list with `comma` between them, and `tail`. */
static size_t count_rows(MYSQL *database, const char *head, const char *comma, const char *tail,
                         const seen_item *items, size_t count) {
    char *statement = allocate(strlen(head) + count * (ITEM_SIZE + PUNCTUATION) + strlen(tail), 1);
    char *end = stpcpy(statement, head);
    for (size_t i = 0; i < count; i++) {
        end = mempcpy(stpcpy(end, "x'"), items[i].data, ITEM_SIZE);
        end = stpcpy(stpcpy(end, "'"), i + 1 < count ? comma : tail);
    }
    MYSQL_RES *rows = query(database, statement);
    size_t found = mysql_num_rows(rows);
    mysql_free_result(rows);
    free(statement);
    return found;
}

static size_t add(void *database, const seen_item *items, size_t count) {
    return count_rows(database, "INSERT IGNORE INTO bench.items VALUES (", "),(",
                      ") RETURNING hash", items, count);
}

static size_t check(void *database, const seen_item *items, size_t count) {
    return count - count_rows(database, "SELECT hash FROM bench.items WHERE hash IN (", ",", ")",
                              items, count);
}

static footprint measure(void *database) {
    mysql_free_result(query(database, "ANALYZE TABLE bench.items"));
    MYSQL_RES *rows = query(database, "SELECT data_length FROM information_schema.tables"
                                      " WHERE table_schema = 'bench'");
    footprint size = {strtoull(mysql_fetch_row(rows)[0], NULL, 10), 1};
    mysql_free_result(rows);
    return size;
}

const subject mariadb_subject = {.name = "mariadb",
                                 .open = open_table,
                                 .close = close_table,
                                 .operations = {add, check},
                                 .measure = measure};
