/* Walks through the table `entries` of a damaged database by id, and steps over the pages that
 * SQLite cannot read. It needs none of the indexes. */
#include "queue/sqlite/salvage.h"

#include "queue/sqlite/database.h"
#include "util/error.h"

#define LONGEST_STEP (INT64_C(1) << 48)

enum {
    PAGE = 256
};

/* Appends the sound entries of a page of rows after `*last`, and moves that on. `*has_failed` is
 * set if SQLite could not read on. */
static seen_status read_page(sqlite3_stmt *query, int64_t *last, sn_rows *rows, bool *has_failed) {
    sqlite3_reset(query);
    sqlite3_bind_int64(query, 1, *last);
    sqlite3_bind_int(query, 2, PAGE);
    int code;
    while ((code = sqlite3_step(query)) == SQLITE_ROW && sqlite3_column_int64(query, 0) > *last) {
        *last = sqlite3_column_int64(query, 0);
        const uint8_t *name = sn_name_in_column(query, 1);
        const void *bytes = sqlite3_column_blob(query, 2);
        if (name != NULL) {
            SN_TRY(sn_rows_append(rows, sn_name_decode(name),
                                  (seen_item){bytes, (size_t)sqlite3_column_bytes(query, 2)}));
            sn_rows_truncate(rows, rows->count - rows->rows[rows->count - 1].is_damaged);
        }
    }
    *has_failed = code != SQLITE_DONE;
    return SEEN_OK;
}

/* After a failure it tries again further on, with steps that grow by an eighth. */
static seen_status copy_rows(sqlite3_stmt *query, sn_backend *backend, sn_rows *rows,
                             uint64_t *count) {
    int64_t last = 0;
    for (int64_t step = 1; step < LONGEST_STEP && last < INT64_MAX - LONGEST_STEP;) {
        int64_t first = last;
        bool has_failed;
        SN_TRY(read_page(query, &last, rows, &has_failed));
        SN_TRY(rows->count > 0 ? backend->ops->put(backend, rows->rows, rows->count) : SEEN_OK);
        *count += rows->count;
        sn_rows_truncate(rows, 0);
        if (last > first) {
            step = 1;
        } else if (has_failed) {
            last += step;
            step += (step + 7) / 8;
        } else {
            break;
        }
    }
    return SEEN_OK;
}

seen_status sn_salvage(const char *path, sn_backend *backend, uint64_t *count) {
    char *uri = sn_unlocked_uri(path);
    if (uri == NULL) {
        return sn_out_of_memory();
    }
    sqlite3 *connection = NULL;
    sqlite3_stmt *query = NULL;
    /* With writable_schema, SQLite also opens a file that has been cut short. */
    bool is_readable =
        sqlite3_open_v2(uri, &connection, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, NULL) ==
            SQLITE_OK &&
        sqlite3_exec(connection, "PRAGMA writable_schema = ON", NULL, NULL, NULL) == SQLITE_OK &&
        sqlite3_prepare_v2(connection,
                           "SELECT id, name, bytes FROM entries WHERE id > ? ORDER BY id LIMIT ?",
                           -1, &query, NULL) == SQLITE_OK;
    sn_rows rows = {0};
    seen_status status = is_readable ? copy_rows(query, backend, &rows, count) : SEEN_OK;
    sn_rows_free(&rows);
    sqlite3_finalize(query);
    sqlite3_close(connection);
    sqlite3_free(uri);
    return status;
}
