/* Turns what release 1.1 stored for an item into a current entry. */
#ifndef SEEN_QUEUE_MIGRATION_OLD_ROW_H
#define SEEN_QUEUE_MIGRATION_OLD_ROW_H

#include "queue/rows.h"

/* Where release 1.1 kept a row. It stored the first three numbers. */
typedef enum sn_old_kind {
    SN_OLD_DUE = 0,     /* the bytes are an entry, and the time is when it is due */
    SN_OLD_RUNNING = 1, /* the same, with the time when its lease ends */
    SN_OLD_PARKED = 2,  /* the bytes are an item that is unrecorded */
    SN_OLD_GIVEN_UP = 3 /* the bytes are the entry's newest body */
} sn_old_kind;

typedef struct sn_old_row {
    uint64_t kind; /* an sn_old_kind, unless the row is damaged */
    uint64_t time; /* Unix time, in microseconds */
    sn_hash hash;
    seen_item bytes;
} sn_old_row;

/* Appends the row as an entry with its public state, or as a damaged row. */
seen_status sn_append_old_row(sn_rows *rows, const sn_old_row *old, uint64_t now);

#endif
