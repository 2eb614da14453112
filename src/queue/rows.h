/* Rows that own their bytes. */
#ifndef SEEN_QUEUE_ROWS_H
#define SEEN_QUEUE_ROWS_H

#include "queue/shelf.h"

/* Zeroed, it is empty. */
typedef struct sn_rows {
    sn_row *rows;
    size_t count;
    size_t capacity;
} sn_rows;

/* An sn_row_fn, whose context is the rows. */
seen_status sn_rows_keep(void *context, const sn_row *row);
void sn_rows_free(sn_rows *rows);

/* The last of those given up, oldest first, and then their tally. */
seen_status sn_list_given_up(sn_shelf *shelf, sn_rows *rows);

#endif
