/* The SQL of a queue's tables, which docs/format.md describes.
 *
 * Each new entry gets the next id, so it is appended to the table `entries`, and mostly to the
 * index of their order too. Only names come in a random order, and names.c has the index of those.
 *
 * A worker of release 1.1 fails on these tables, since `entries` lacks the columns that it uses. */
#include "queue/sqlite/table.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "queue/sqlite/names.h"
#include "util/error.h"

/* The table `delays` counts the delayed entries that are due in each period of 2^20 microseconds,
 * so that those which have come due need not be counted one by one. */
#define DELAYS_SCHEMA "CREATE TABLE delays (period INTEGER PRIMARY KEY, entries INTEGER);"
#define ROWS "SELECT name, bytes, rank, at, id FROM entries WHERE "

enum {
    PERIOD_BITS = 20,
    HINTS = 8192
};

_Static_assert(SN_WAITING == 0 && SN_DELAYED == 1 && PERIOD_BITS == 20, "see the SQL");

/* The row of an entry that this connection has handed out. Its task will be ended by name, and a
 * hint saves the search of the index. A hint may be out of date. */
typedef struct hint {
    uint32_t prefix;
    int64_t id;
} hint;

typedef struct table {
    sn_database database;
    sn_names names;
    hint *hints; /* NULL, or HINTS of them, by prefix */
    /* The columns of the table `state`, as of the present transaction. */
    int64_t last_id;
    int64_t entries;
    int64_t writes; /* see check_for_lost_log */
} table;

static table *table_of(sn_database *database) {
    return (table *)database;
}

/* ---- Reading entries ---- */

/* Where an entry lies in the order, which a cursor holds. */
typedef struct position {
    int64_t rank;
    int64_t time;
    int64_t id;
} position;

typedef struct reading {
    sn_rows *rows;
    position last;
} reading;

/* Appends a result of a query that begins with ROWS. */
static seen_status read_row(void *context, sqlite3_stmt *result) {
    reading *read = context;
    const uint8_t *name = sn_name_in_column(result, 0);
    bool has_name = name != NULL;
    const void *bytes = sqlite3_column_blob(result, 1);
    SN_TRY(sn_rows_append(read->rows, has_name ? sn_name_decode(name) : (sn_hash){0},
                          (seen_item){bytes, (size_t)sqlite3_column_bytes(result, 1)}));
    read->last = (position){sqlite3_column_int64(result, 2), sqlite3_column_int64(result, 3),
                            sqlite3_column_int64(result, 4)};
    sn_row *row = &read->rows->rows[read->rows->count - 1];
    row->id = read->last.id;
    row->is_damaged |= !has_name || row->id <= 0;
    return SEEN_OK;
}

static seen_status read_rows(sn_database *database, const char *sql, sn_values values,
                             sn_rows *rows) {
    return sn_database_query(database, sql, values, read_row, &(reading){.rows = rows});
}

static uint32_t prefix_of(sn_hash hash) {
    return (uint32_t)(hash.place >> 32);
}

typedef struct search {
    sn_database *database;
    uint8_t name[SN_NAME_SIZE];
    sn_rows *rows;
} search;

static seen_status read_candidate(void *context, int64_t id, bool *found) {
    const search *wanted = context;
    sn_values values = SN_VALUES(id);
    values.blobs[0] = (seen_item){wanted->name, SN_NAME_SIZE};
    size_t before = wanted->rows->count;
    SN_TRY(read_rows(wanted->database, ROWS "id = ? AND name = ?", values, wanted->rows));
    *found = wanted->rows->count > before;
    return SEEN_OK;
}

seen_status sn_sql_find(sn_database *database, sn_hash hash, sn_rows *rows) {
    search wanted = {.database = database, .rows = rows};
    sn_name_encode(hash, wanted.name);
    table *self = table_of(database);
    uint32_t prefix = prefix_of(hash);
    bool found = false;
    if (self->hints != NULL && self->hints[prefix % HINTS].prefix == prefix) {
        SN_TRY(read_candidate(&wanted, self->hints[prefix % HINTS].id, &found));
    }
    return found ? SEEN_OK : sn_names_find(&self->names, prefix, read_candidate, &wanted);
}

seen_status sn_sql_first(sn_database *database, sn_entry_state state, uint64_t until, size_t most,
                         sn_rows *rows) {
    if (state == SN_WAITING) {
        return read_rows(database, ROWS "state = 0 ORDER BY rank, at LIMIT ?",
                         SN_VALUES((int64_t)most), rows);
    }
    return read_rows(database, ROWS "state = ? AND rank = 0 AND at <= ? ORDER BY at LIMIT ?",
                     SN_VALUES(state, (int64_t)sn_min(until, INT64_MAX), (int64_t)most), rows);
}

seen_status sn_sql_last(sn_database *database, sn_entry_state state, size_t most, sn_rows *rows) {
    return read_rows(database, ROWS "state = ? ORDER BY rank DESC, at DESC LIMIT ?",
                     SN_VALUES(state, (int64_t)most), rows);
}

seen_status sn_sql_page(sn_database *database, sn_entry_state state, sn_cursor *cursor, size_t most,
                        sn_rows *rows) {
    _Static_assert(sizeof(position) <= sizeof cursor->bytes, "a cursor holds a position");
    reading read = {rows, {INT64_MIN, INT64_MIN, INT64_MIN}};
    memcpy(&read.last, cursor->bytes, cursor->size);
    size_t before = rows->count;
    SN_TRY(state == SN_EVERY_STATE
               ? sn_database_query(database, ROWS "id > ? ORDER BY id LIMIT ?",
                                   SN_VALUES(read.last.id, (int64_t)most), read_row, &read)
               : sn_database_query(
                     database,
                     ROWS "state = ? AND (rank, at, id) > (?, ?, ?) ORDER BY rank, at, id LIMIT ?",
                     SN_VALUES(state, read.last.rank, read.last.time, read.last.id, (int64_t)most),
                     read_row, &read));
    memcpy(cursor->bytes, &read.last, cursor->size = sizeof read.last);
    cursor->is_at_end = rows->count - before < most;
    return SEEN_OK;
}

/* ---- Changing entries ---- */

/* Adds `change` to the count of the entry's period, if the entry is delayed. */
static seen_status count_delay(sn_database *database, const sn_entry *entry, int64_t change) {
    if (entry->state != SN_DELAYED) {
        return SEEN_OK;
    }
    int64_t period = (int64_t)(entry->time >> PERIOD_BITS);
    SN_TRY(sn_database_do(database,
                          "INSERT INTO delays VALUES (?1, ?2) ON CONFLICT (period) DO UPDATE SET "
                          "entries = entries + ?2",
                          SN_VALUES(period, change)));
    return change > 0
               ? SEEN_OK
               : sn_database_do(database, "DELETE FROM delays WHERE period = ? AND entries <= 0",
                                SN_VALUES(period));
}

/* `row` has the id, the state, the rank, the time and the bytes. */
static seen_status insert(table *self, sn_hash hash, sn_values row) {
    uint8_t name[SN_NAME_SIZE];
    sn_name_encode(hash, name);
    row.blobs[1] = (seen_item){name, sizeof name};
    SN_TRY(sn_database_do(
        &self->database,
        "INSERT INTO entries (id, state, rank, at, bytes, name) VALUES (?, ?, ?, ?, ?, ?)", row));
    self->entries++;
    return sn_names_add(&self->names, prefix_of(hash), ++self->last_id);
}

static void keep_hint(table *self, const sn_row *row) {
    if (self->hints == NULL) {
        self->hints = calloc(HINTS, sizeof *self->hints);
    }
    if (self->hints != NULL) {
        self->hints[prefix_of(row->hash) % HINTS] = (hint){prefix_of(row->hash), row->id};
    }
}

seen_status sn_sql_save(sn_database *database, const sn_row *old, sn_hash hash,
                        const sn_entry *entry, int64_t rank) {
    table *self = table_of(database);
    SN_TRY(old != NULL ? count_delay(database, &old->entry, -1) : SEEN_OK);
    SN_TRY(count_delay(database, entry, 1));
    if (old != NULL && entry->state == SN_RUNNING) {
        keep_hint(self, old);
    }
    size_t size = sn_entry_size(entry);
    uint8_t *bytes = malloc(size);
    if (bytes == NULL) {
        return sn_out_of_memory();
    }
    sn_entry_encode(entry, bytes);
    sn_values row = SN_VALUES(old != NULL ? old->id : self->last_id + 1, entry->state, rank,
                              (int64_t)entry->time);
    row.blobs[0] = (seen_item){bytes, size};
    seen_status status =
        old == NULL
            ? insert(self, hash, row)
            : sn_database_do(
                  database,
                  "UPDATE entries SET state = ?2, rank = ?3, at = ?4, bytes = ?5 WHERE id = ?1",
                  row);
    free(bytes);
    return status;
}

seen_status sn_sql_delete(sn_database *database, const sn_row *old) {
    table *self = table_of(database);
    SN_TRY(sn_database_do(database, "DELETE FROM entries WHERE id = ?", SN_VALUES(old->id)));
    self->entries -= self->entries > 0;
    database->was_emptied = self->entries == 0;
    if (old->is_damaged) {
        return SEEN_OK;
    }
    SN_TRY(count_delay(database, &old->entry, -1));
    return sn_names_remove(&self->names, prefix_of(old->hash), old->id);
}

seen_status sn_sql_reindex(sn_database *database) {
    table *self = table_of(database);
    int64_t found[2];
    SN_TRY(
        sn_database_get(database, "SELECT count(*), max(id) FROM entries", SN_NO_VALUES, found, 2));
    self->entries = found[0];
    self->last_id = found[1] > 0 ? found[1] : 0;
    SN_TRY(sn_database_execute(database,
                               "DROP TABLE IF EXISTS delays;" DELAYS_SCHEMA
                               "INSERT INTO delays SELECT at >> 20, count(*) FROM entries "
                               "WHERE state = 1 GROUP BY 1"));
    return sn_names_rebuild(&self->names, self->writes + 1);
}

seen_status sn_sql_empty(sn_database *database) {
    SN_TRY(sn_database_execute(database, "DELETE FROM entries"));
    database->was_emptied = true;
    return sn_sql_reindex(database);
}

/* ---- Counting ---- */

seen_status sn_sql_count_due(sn_database *database, sn_entry_state state, uint64_t until,
                             uint64_t *count, uint64_t *earliest) {
    int64_t whole_periods = state == SN_DELAYED ? (int64_t)(until >> PERIOD_BITS) : 0;
    int64_t found[2];
    SN_TRY(sn_database_get(
        database,
        "SELECT (SELECT total(entries) FROM delays WHERE period < ?3) + (SELECT count(*) FROM "
        "entries WHERE state = ?1 AND rank = 0 AND at BETWEEN ?3 << 20 AND ?2), "
        "(SELECT min(at) FROM entries WHERE state = ?1 AND rank = 0)",
        SN_VALUES(state, (int64_t)until, whole_periods), found, 2));
    *count = found[0] > 0 ? (uint64_t)found[0] : 0;
    *earliest = *count > 0 ? sn_min((uint64_t)found[1], until) : until;
    return SEEN_OK;
}

static seen_status read_position(void *context, sqlite3_stmt *result) {
    *(position *)context =
        (position){sqlite3_column_int64(result, 0), sqlite3_column_int64(result, 1),
                   sqlite3_column_int64(result, 2)};
    return SEEN_OK;
}

seen_status sn_sql_oldest_waiting(sn_database *database, size_t ranks, uint64_t *earliest) {
    for (int64_t below = INT64_MAX; ranks > 0; ranks--) {
        position first = {0};
        SN_TRY(sn_database_query(database,
                                 "SELECT rank, at, id FROM entries WHERE state = 0 AND rank = "
                                 "(SELECT max(rank) FROM entries WHERE state = 0 AND rank < ?) "
                                 "ORDER BY at LIMIT 1",
                                 SN_VALUES(below), read_position, &first));
        if (first.id == 0) {
            break;
        }
        below = first.rank;
        *earliest = sn_min(*earliest, (uint64_t)first.time);
    }
    return SEEN_OK;
}

/* ---- The state, with which each transaction begins and ends ---- */

typedef struct record {
    table *table;
    uint8_t *bytes;
    size_t room;
    size_t size;
} record;

static seen_status read_record(void *context, sqlite3_stmt *result) {
    record *state = context;
    state->table->last_id = sqlite3_column_int64(result, 0);
    state->table->entries = sqlite3_column_int64(result, 1);
    state->table->writes = sqlite3_column_int64(result, 2);
    const void *stored = sqlite3_column_blob(result, 3);
    if (stored != NULL) {
        state->size = (size_t)sqlite3_column_bytes(result, 3);
        memcpy(state->bytes, stored, sn_min(state->size, state->room));
    }
    return SEEN_OK;
}

/* The database counts its writes, and the filter's mark for its queue follows that count. So a
 * database that is behind the mark has lost writes, as has a copy that was made without its log.
 * A power cut can undo the last writes too, but it leaves a log. That must not stop the workers, so
 * state.c only reports it. */
static seen_status check_for_lost_log(table *self) {
    sn_database *database = &self->database;
    database->is_behind =
        !database->in_memory && (uint64_t)self->writes < database->base.store->queue_mark;
    if (!database->is_behind || sn_file_size(&database->files, SN_WAL_FILE) > 0) {
        return SEEN_OK;
    }
    return sn_queue_lost(&database->base,
                         "its database is older than the filter; if it is a copy, copy it again "
                         "together with its -wal file");
}

static bool is_count(int64_t number) {
    return number >= 0 && number < INT64_C(1) << 62;
}

seen_status sn_sql_read_state(sn_database *database, bool accepts_loss, uint8_t *bytes,
                              size_t *size) {
    table *self = table_of(database);
    self->last_id = self->entries = self->writes = 0;
    record state = {.table = self, .room = *size};
    state.bytes = bytes;
    SN_TRY(sn_database_query(database, "SELECT last_id, entries, writes, bytes FROM state",
                             SN_NO_VALUES, read_record, &state));
    *size = state.size;
    if (!is_count(self->last_id) || !is_count(self->entries) || !is_count(self->writes)) {
        self->last_id = self->entries = self->writes = 0;
        SN_TRY(accepts_loss ? SEEN_OK
                            : sn_queue_damaged(&database->base, "its counts do not decode"));
    }
    SN_TRY(state.size == 0 || accepts_loss ? SEEN_OK : check_for_lost_log(self));
    self->writes = (int64_t)sn_max((uint64_t)self->writes, database->base.store->queue_mark);
    return SEEN_OK;
}

seen_status sn_sql_write_state(sn_database *database, const uint8_t *bytes, size_t size) {
    table *self = table_of(database);
    SN_TRY(sn_names_flush(&self->names, (uint64_t)self->entries));
    self->writes++;
    sn_values values = SN_VALUES(self->last_id, self->entries, self->writes);
    values.blobs[0] = (seen_item){bytes, size};
    return sn_database_do(database, "REPLACE INTO state VALUES (0, ?, ?, ?, ?)", values);
}

/* The mark goes up for the first time in sn_queue_mark, which has more to do. If it cannot be
 * raised here, the write is stored all the same, so that is no failure. */
static void end_transaction(sn_database *database, bool committed) {
    table *self = table_of(database);
    sn_store *store = database->base.store;
    sn_names_end(&self->names, committed);
    if (committed && database->has_committed && store->queue_mark != 0) {
        (void)store->ops->raise_mark(store, SN_HAS_QUEUE, (uint64_t)self->writes);
    }
}

seen_status sn_sql_backend_new(const sn_backend_ops *ops, const sn_stored *stored,
                               sn_backend **backend) {
    static const sn_schema schema = {
        "CREATE TABLE entries (id INTEGER PRIMARY KEY, state INTEGER, rank INTEGER, at INTEGER, "
        "name BLOB, bytes BLOB);"
        "CREATE INDEX in_order ON entries (state, rank, at);"
        "CREATE TABLE state (id INTEGER PRIMARY KEY, last_id INTEGER, entries INTEGER, "
        "writes INTEGER, bytes BLOB);" DELAYS_SCHEMA SN_NAMES_SCHEMA,
        end_transaction};
    table *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return sn_out_of_memory();
    }
    sn_backend_init(&self->database.base, ops, stored);
    self->names.database = &self->database;
    seen_status status = sn_database_init(&self->database, &schema);
    if (status != SEEN_OK) {
        sn_sql_backend_free(&self->database.base);
        return status;
    }
    *backend = &self->database.base;
    return SEEN_OK;
}

void sn_sql_backend_free(sn_backend *backend) {
    sn_database_free(sn_database_of(backend));
    free(table_of(sn_database_of(backend))->hints);
    free(backend);
}
