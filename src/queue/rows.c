/* Keeps copies of a queue's rows in a list, and collects the given-up rows of all partitions in
 * order. */
#include "queue/rows.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"

seen_status sn_rows_append(void *context, const sn_row *row) {
    sn_rows *rows = context;
    if (rows->count == rows->capacity) {
        sn_row *more = realloc(rows->rows, (2 * rows->capacity + 16) * sizeof *more);
        if (more == NULL) {
            return sn_out_of_memory();
        }
        rows->rows = more;
        rows->capacity = 2 * rows->capacity + 16;
    }
    void *bytes = malloc(row->bytes.size + 1);
    if (bytes == NULL) {
        return sn_out_of_memory();
    }
    rows->rows[rows->count] = *row;
    rows->rows[rows->count++].bytes.data =
        memcpy(bytes, row->bytes.size > 0 ? row->bytes.data : "", row->bytes.size);
    return SEEN_OK;
}

/* Removes the first `count` rows from the list. */
static void drop_first(sn_rows *rows, size_t count) {
    for (size_t i = 0; i < count; i++) {
        free((void *)rows->rows[i].bytes.data);
    }
    rows->count -= count;
    if (count > 0) {
        memmove(rows->rows, rows->rows + count, rows->count * sizeof *rows->rows);
    }
}

void sn_rows_free(sn_rows *rows) {
    drop_first(rows, rows->count);
    free(rows->rows);
    *rows = (sn_rows){0};
}

/* The given-up rows that a backend has listed so far, and the sum of its tallies. */
typedef struct given_up {
    sn_rows *rows;
    uint64_t tally;
} given_up;

/* An sn_row_fn, which appends a given-up row to the list, or adds a tally to the sum. */
static seen_status keep_given_up(void *context, const sn_row *row) {
    given_up *list = context;
    list->tally += row->kind == SN_ROW_TALLY ? row->time : 0;
    return row->kind == SN_ROW_TALLY ? SEEN_OK : sn_rows_append(list->rows, row);
}

static int by_time(const void *a, const void *b) {
    uint64_t first = ((const sn_row *)a)->time;
    uint64_t second = ((const sn_row *)b)->time;
    return (first > second) - (first < second);
}

seen_status sn_list_given_up(sn_backend *backend, sn_rows *rows) {
    given_up list = {rows, 0};
    SN_TRY(backend->ops->list(backend, SN_ROW_GIVEN_UP, true, keep_given_up, &list));
    if (rows->count > 0) {
        qsort(rows->rows, rows->count, sizeof *rows->rows, by_time);
        drop_first(rows, rows->count - sn_min(rows->count, SN_LISTED_GIVEN_UP));
    }
    return list.tally > 0
               ? sn_rows_append(rows, &(sn_row){.kind = SN_ROW_TALLY, .time = list.tally})
               : SEEN_OK;
}
