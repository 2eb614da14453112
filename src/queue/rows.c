/* Keeps copies of a queue's entries in a list. */
#include "queue/rows.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"

seen_status sn_rows_append(sn_rows *rows, sn_hash hash, seen_item bytes) {
    if (rows->count == rows->capacity) {
        sn_row *more = realloc(rows->rows, (2 * rows->capacity + 4) * sizeof *more);
        if (more == NULL) {
            return sn_out_of_memory();
        }
        rows->rows = more;
        rows->capacity = 2 * rows->capacity + 4;
    }
    void *copy = malloc(bytes.size + 1);
    if (copy == NULL) {
        return sn_out_of_memory();
    }
    memcpy(copy, bytes.size > 0 ? bytes.data : "", bytes.size);
    sn_row *row = &rows->rows[rows->count++];
    *row = (sn_row){.hash = hash, .bytes = copy};
    row->is_damaged = !sn_entry_decode((seen_item){copy, bytes.size}, &row->entry);
    return SEEN_OK;
}

void sn_rows_truncate(sn_rows *rows, size_t count) {
    while (rows->count > count) {
        free(rows->rows[--rows->count].bytes);
    }
}

void sn_rows_free(sn_rows *rows) {
    sn_rows_truncate(rows, 0);
    free(rows->rows);
    *rows = (sn_rows){0};
}

static uint64_t unix_time(uint64_t time, int64_t offset) {
    return (int64_t)time > offset ? (uint64_t)((int64_t)time - offset) : 0;
}

bool sn_rows_publish(sn_rows *rows, size_t first, uint64_t now, int64_t offset) {
    for (size_t i = first; i < rows->count; i++) {
        sn_row *row = &rows->rows[i];
        if (row->is_damaged) {
            return false;
        }
        row->public_state = sn_entry_public_state(&row->entry, now);
        row->entry.time = unix_time(row->entry.time, offset);
        row->entry.heard = unix_time(row->entry.heard, offset);
    }
    return true;
}

void sn_name_encode(sn_hash hash, uint8_t name[SN_NAME_SIZE]) {
    sn_put(name, 8, hash.place);
    sn_put(name + 8, 8, hash.bits);
}

sn_hash sn_name_decode(const uint8_t name[SN_NAME_SIZE]) {
    return (sn_hash){sn_get(name, 8), sn_get(name + 8, 8)};
}
