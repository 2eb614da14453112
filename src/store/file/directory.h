/* Where each layer lies in the file, and the room between them. */
#ifndef SEEN_STORE_FILE_DIRECTORY_H
#define SEEN_STORE_FILE_DIRECTORY_H

#include "store/file/state.h"

typedef struct sn_extent {
    uint64_t offset;
    uint64_t size;
} sn_extent;

/* The lease table is a head, and then a power of two of entries. */
enum {
    SN_LEASE_HEAD_SIZE = 24,
    SN_LEASE_SIZE = 40,
    SN_MAX_LEASE_ORDER = 31
};

static inline uint64_t sn_lease_table_size(uint64_t order) {
    return SN_LEASE_HEAD_SIZE + ((uint64_t)SN_LEASE_SIZE << order);
}

/* Empty if there is no table. */
sn_extent sn_file_lease_extent(const sn_file_store *file);

/* Takes the lock and checks that the file is still this filter. */
seen_status sn_file_enter(sn_file_store *file, bool write);
/* Drops the lock, and returns `status`. */
seen_status sn_file_leave(sn_file_store *file, seen_status status);

seen_status sn_file_marks(sn_file_store *file, sn_marks *marks);
seen_status sn_file_find_layer(const sn_file_store *file, uint64_t number, sn_layer *layer,
                               sn_bitmap *bitmap);
/* The blocks of a layer that should be there. */
seen_status sn_file_bitmap(const sn_file_store *file, const sn_layer *layer, sn_bitmap *bitmap);

static inline uint8_t *sn_file_header(const sn_bitmap *bitmap, uint32_t shard) {
    return bitmap->blocks + shard * bitmap->stride - SN_HEADER_SIZE;
}

/* Checks that every extent lies in the file, and that a writer has disk space behind each. */
seen_status sn_file_check_extents(sn_file_store *file);
/* Finds zeroed room, which stays free until the directory names it. It may move the mapping. */
seen_status sn_file_allocate(sn_file_store *file, uint64_t size, uint64_t *offset);
/* Gives back room that the directory no longer names. */
void sn_file_free(sn_file_store *file, uint64_t offset, uint64_t size);

seen_status sn_file_check_room(sn_store *store, uint64_t bytes);
seen_status sn_file_make_layer(sn_store *store, sn_layer *layer);
seen_status sn_file_remove_layer(sn_store *store, const sn_layer *layer);

#endif
