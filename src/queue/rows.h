/* A growing list of a queue's rows, with copies of their bytes. It lets a caller use rows after the
 * backend has listed them. */
#ifndef SEEN_QUEUE_ROWS_H
#define SEEN_QUEUE_ROWS_H

#include "queue/backend.h"

/* A zeroed list is empty. */
typedef struct sn_rows {
    sn_row *rows;
    size_t count;
    size_t capacity;
} sn_rows;

/* An sn_row_fn, which appends a copy of the row to the sn_rows that is its context. */
seen_status sn_rows_append(void *context, const sn_row *row);
/* Frees the rows, and leaves the list empty. */
void sn_rows_free(sn_rows *rows);

/* Fills an empty list with the last SN_LISTED_GIVEN_UP entries that were given up, oldest first. If
 * any entry was ever given up, one SN_ROW_TALLY follows them. */
seen_status sn_list_given_up(sn_backend *backend, sn_rows *rows);

#endif
