/* A growing list of entries that a backend has read, each with its name and a copy of its bytes. */
#ifndef SEEN_QUEUE_ROWS_H
#define SEEN_QUEUE_ROWS_H

#include "core/hash.h"
#include "queue/entry.h"

typedef struct sn_row {
    sn_hash hash;    /* of the item, which names the entry */
    bool is_damaged; /* the bytes did not decode, so `entry` means nothing */
    sn_entry entry;
    uint32_t public_state; /* set by sn_rows_publish */
    int64_t id;            /* of its row in SQLite */
    void *bytes;           /* which `entry` points into */
} sn_row;

/* A zeroed list is empty. */
typedef struct sn_rows {
    sn_row *rows;
    size_t count;
    size_t capacity;
} sn_rows;

/* Appends a copy of an entry's stored bytes. */
seen_status sn_rows_append(sn_rows *rows, sn_hash hash, seen_item bytes);
/* Frees the rows from `count` on, and keeps the list. */
void sn_rows_truncate(sn_rows *rows, size_t count);
/* Frees the rows, and leaves the list empty. */
void sn_rows_free(sn_rows *rows);

/* Readies the rows from `first` on for use outside their backend, whose clock says `now` and is
 * `offset` ahead of Unix time. They get their public states and Unix times. Returns false if any of
 * them is damaged. */
bool sn_rows_publish(sn_rows *rows, size_t first, uint64_t now, int64_t offset);

/* An entry's name is stored as 16 bytes. */
enum {
    SN_NAME_SIZE = 16
};

void sn_name_encode(sn_hash hash, uint8_t name[SN_NAME_SIZE]);
sn_hash sn_name_decode(const uint8_t name[SN_NAME_SIZE]);

#endif
