/* The SQL of a queue's tables, which docs/format.md describes. */
#include "queue/sqlite/table.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"

static const char schema[] =
    "CREATE TABLE IF NOT EXISTS entries (name BLOB PRIMARY KEY, state INTEGER, rank INTEGER, "
    "at INTEGER, bytes BLOB) WITHOUT ROWID;"
    "CREATE INDEX IF NOT EXISTS in_order ON entries (state, rank, at);"
    "CREATE TABLE IF NOT EXISTS state (id INTEGER PRIMARY KEY, bytes BLOB);";

typedef enum statement {
    READ_STATE,
    WRITE_STATE,
    FIND,
    SAVE,
    DELETE,
    FIRST,
    LAST_WAITING,
    PAGE,
    SCAN,
    COUNT_DUE,
    OLDEST_BELOW,
    STATEMENTS
} statement;

#define ROWS "SELECT name, bytes, rank, at FROM entries WHERE "

/* ?1 is a name, ?2 a state, ?3 a rank, ?4 a time, ?5 bytes and ?6 the most rows. */
static const char *const texts[STATEMENTS] = {
    [READ_STATE] = "SELECT bytes FROM state WHERE id = 0",
    [WRITE_STATE] = "REPLACE INTO state VALUES (0, ?5)",
    [FIND] = (ROWS "name = ?1"),
    [SAVE] = "REPLACE INTO entries VALUES (?1, ?2, ?3, ?4, ?5)",
    [DELETE] = "DELETE FROM entries WHERE name = ?1",
    [FIRST] = (ROWS "state = ?2 AND rank = 0 AND at <= ?4 ORDER BY at LIMIT ?6"),
    [LAST_WAITING] = (ROWS "state = 0 ORDER BY rank DESC, at DESC LIMIT ?6"),
    [PAGE] = (ROWS "state = ?2 AND (rank, at, name) > (?3, ?4, ?1) ORDER BY rank, at, name "
                   "LIMIT ?6"),
    [SCAN] = (ROWS "name > ?1 ORDER BY name LIMIT ?6"),
    [COUNT_DUE] =
        "SELECT count(*), min(at) FROM entries WHERE state = ?2 AND rank = 0 AND at <= ?4",
    [OLDEST_BELOW] = ("SELECT rank, at FROM entries WHERE state = 0 AND rank = (SELECT max(rank) "
                      "FROM entries WHERE state = 0 AND rank < ?3) ORDER BY at LIMIT 1")};

_Static_assert((int)STATEMENTS <= (int)SN_MAX_STATEMENTS && SN_WAITING == 0, "see the SQL");

/* Where an entry lies in the order, which a cursor holds. */
typedef struct position {
    int64_t rank;
    int64_t time;
    uint8_t name[SN_NAME_SIZE];
} position;

seen_status sn_sql_set_up(sn_database *database) {
    return sn_database_prepare(database, schema, texts, STATEMENTS);
}

/* SQLite refuses the parameters that the statement lacks, which does no harm. */
static sqlite3_stmt *start(sn_database *database, statement which, sn_entry_state state,
                           const position *at, size_t most) {
    sqlite3_stmt *prepared = database->statements[which];
    sqlite3_reset(prepared);
    sqlite3_bind_blob(prepared, 1, at->name, SN_NAME_SIZE,
                      SQLITE_TRANSIENT); // NOLINT(performance-no-int-to-ptr)
    sqlite3_bind_int(prepared, 2, (int)state);
    sqlite3_bind_int64(prepared, 3, at->rank);
    sqlite3_bind_int64(prepared, 4, at->time);
    sqlite3_bind_int64(prepared, 6, (int64_t)most);
    return prepared;
}

static position named(sn_hash hash) {
    position at = {0};
    sn_name_encode(hash, at.name);
    return at;
}

/* Appends every result, and leaves the position of the last in `last`. */
static seen_status read_rows(sn_database *database, sqlite3_stmt *query, sn_rows *rows,
                             position *last) {
    for (bool found;;) {
        SN_TRY(sn_database_step(database, query, &found));
        if (!found) {
            return SEEN_OK;
        }
        const uint8_t *name = sqlite3_column_blob(query, 0);
        if (sqlite3_column_bytes(query, 0) != SN_NAME_SIZE) {
            return sn_queue_damaged(&database->base, "the name of an entry does not decode");
        }
        *last = (position){sqlite3_column_int64(query, 2), sqlite3_column_int64(query, 3), {0}};
        memcpy(last->name, name, SN_NAME_SIZE);
        const void *bytes = sqlite3_column_blob(query, 1);
        SN_TRY(sn_rows_append(rows, sn_name_decode(name),
                              (seen_item){bytes, (size_t)sqlite3_column_bytes(query, 1)}));
    }
}

seen_status sn_sql_find(sn_database *database, sn_hash hash, sn_rows *rows) {
    position at = named(hash);
    return read_rows(database, start(database, FIND, 0, &at, 1), rows, &at);
}

seen_status sn_sql_save(sn_database *database, const sn_row *old, sn_hash hash,
                        const sn_entry *entry, int64_t rank) {
    (void)old;
    size_t size = sn_entry_size(entry);
    uint8_t *bytes = malloc(size);
    if (bytes == NULL) {
        return sn_out_of_memory();
    }
    sn_entry_encode(entry, bytes);
    position at = named(hash);
    at.rank = rank;
    at.time = (int64_t)entry->time;
    sqlite3_stmt *save = start(database, SAVE, entry->state, &at, 0);
    sqlite3_bind_blob(save, 5, bytes, (int)size, free);
    return sn_database_step(database, save, &(bool){false});
}

seen_status sn_sql_delete(sn_database *database, const sn_row *old) {
    position at = named(old->hash);
    return sn_database_step(database, start(database, DELETE, 0, &at, 0), &(bool){false});
}

seen_status sn_sql_first(sn_database *database, sn_entry_state state, uint64_t until, size_t most,
                         sn_rows *rows) {
    if (state == SN_WAITING) {
        return sn_sql_page(database, state, &(sn_cursor){0}, most, rows);
    }
    position at = {.time = (int64_t)sn_min(until, INT64_MAX)};
    return read_rows(database, start(database, FIRST, state, &at, most), rows, &at);
}

seen_status sn_sql_last_waiting(sn_database *database, size_t most, sn_rows *rows) {
    position at = {0};
    return read_rows(database, start(database, LAST_WAITING, 0, &at, most), rows, &at);
}

seen_status sn_sql_page(sn_database *database, sn_entry_state state, sn_cursor *cursor, size_t most,
                        sn_rows *rows) {
    _Static_assert(sizeof(position) <= sizeof cursor->bytes, "a cursor holds a position");
    position at = {.rank = INT64_MIN};
    memcpy(&at, cursor->bytes, cursor->size);
    size_t before = rows->count;
    SN_TRY(read_rows(database,
                     start(database, state == SN_EVERY_STATE ? SCAN : PAGE, state, &at, most), rows,
                     &at));
    memcpy(cursor->bytes, &at, cursor->size = sizeof at);
    cursor->is_at_end = rows->count - before < most;
    return SEEN_OK;
}

seen_status sn_sql_count_due(sn_database *database, sn_entry_state state, uint64_t until,
                             uint64_t *count, uint64_t *earliest) {
    sqlite3_stmt *query = start(database, COUNT_DUE, state, &(position){.time = (int64_t)until}, 0);
    SN_TRY(sn_database_step(database, query, &(bool){false}));
    *count = (uint64_t)sqlite3_column_int64(query, 0);
    *earliest = *count > 0 ? (uint64_t)sqlite3_column_int64(query, 1) : until;
    return SEEN_OK;
}

seen_status sn_sql_oldest_waiting(sn_database *database, size_t ranks, uint64_t *earliest) {
    position below = {.rank = INT64_MAX};
    for (bool found = true; found && ranks > 0; ranks--) {
        sqlite3_stmt *query = start(database, OLDEST_BELOW, 0, &below, 0);
        SN_TRY(sn_database_step(database, query, &found));
        if (found) {
            below.rank = sqlite3_column_int64(query, 0);
            *earliest = sn_min(*earliest, (uint64_t)sqlite3_column_int64(query, 1));
        }
    }
    return SEEN_OK;
}

seen_status sn_sql_read_state(sn_database *database, uint8_t *bytes, size_t *size) {
    sqlite3_stmt *query = start(database, READ_STATE, 0, &(position){0}, 0);
    bool found;
    SN_TRY(sn_database_step(database, query, &found));
    const void *stored = found ? sqlite3_column_blob(query, 0) : NULL;
    size_t room = *size;
    *size = stored != NULL ? (size_t)sqlite3_column_bytes(query, 0) : 0;
    if (stored != NULL) {
        memcpy(bytes, stored, sn_min(*size, room));
    }
    sqlite3_reset(query);
    return SEEN_OK;
}

seen_status sn_sql_write_state(sn_database *database, const uint8_t *bytes, size_t size) {
    sqlite3_stmt *write = start(database, WRITE_STATE, 0, &(position){0}, 0);
    sqlite3_bind_blob(write, 5, bytes, (int)size, SQLITE_STATIC);
    return sn_database_step(database, write, &(bool){false});
}

seen_status sn_sql_empty(sn_database *database) {
    return sn_database_execute(database, "DELETE FROM entries");
}
