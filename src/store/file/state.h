/* The file store's layout and state, for the files of this folder.
 *
 * Every process that uses the filter maps the whole file. The file starts with a directory of fixed
 * size. Then come extents: ranges of whole pages, one for each layer and one for the lease table.
 *
 *   | directory | layer 0 | layer 1 | (free) | lease table | layer 2 |
 *
 * The directory holds the root, the marks, the fallback's record and a slot for each layer, which
 * gives the layer's record and its extent. docs/format.md has the bytes. A filter in :memory: has
 * the same layout in anonymous memory. A mirrored filter has further extents for its log, its
 * manifest and its sectors, which tables.h describes.
 *
 * Every operation but a peek (see pass.c) runs under one lock for the whole file. A process may be
 * killed at any instruction. So a change to the layout is prepared where no reader looks, and is
 * then committed by storing one aligned word.
 *
 *   file.c        the table of operations, and those on small records and on whole shards
 *   lifecycle.c   opening, creating, publishing and deleting the file, and a copy's checksum
 *   pass.c        checking and adding items
 *   leases.c      the lease table
 *   log.c         a mirrored filter's log and manifest
 *   list.c        the entries of either, in chunks
 *   sectors.c     a mirrored filter's sectors
 *   directory.c   finding, allocating and freeing extents
 *   tables.c      the records that name the extents of list.c and sectors.c
 *   mapping.c     the memory map and the lock */
#ifndef SEEN_STORE_FILE_STATE_H
#define SEEN_STORE_FILE_STATE_H

#include <stdatomic.h>

#include "core/bytes.h"
#include "core/kernel.h"
#include "store/file/mapping.h"
#include "store/log.h"

/* Byte offsets in the directory, which starts with the root. */
enum {
    SN_FILE_MARKS_AT = 64,
    SN_FILE_CHECKSUM_AT = 112, /* of a copy that has not been written to since; otherwise 0 */
    SN_FILE_LEASES_AT = 120,   /* the lease table's offset plus its order, or 0 for no table */
    SN_FILE_SLOTS_AT = 128,    /* a slot is a layer's record, and then its extent's offset or 0 */
    SN_FILE_SLOT_SIZE = SN_LAYER_RECORD_SIZE + 8,
    SN_FILE_CLEARED_AT = SN_FILE_SLOTS_AT + SN_MAX_LAYERS * SN_FILE_SLOT_SIZE,
    SN_FILE_FALLBACK_MARK_AT = SN_FILE_CLEARED_AT + 8,
    SN_FILE_FALLBACK_AT = SN_FILE_FALLBACK_MARK_AT + 8,
    SN_FILE_LOG_BEGUN_AT = 11776,
    SN_FILE_CHUNKS_AT = SN_FILE_LOG_BEGUN_AT + 8, /* these two name the tables of tables.h */
    SN_FILE_SECTORS_AT = SN_FILE_CHUNKS_AT + 8,
    SN_FILE_HAS_QUEUE_AT = SN_FILE_SECTORS_AT + 8,
    SN_FILE_DIRECTORY_SIZE = 12288,
    SN_FILE_ALIGNMENT = 4096 /* of each extent, except a sector's */
};

_Static_assert(SN_FILE_FALLBACK_AT + SN_FALLBACK_RECORD_SIZE <= SN_FILE_LOG_BEGUN_AT,
               "the fallback's record ends before the words of a mirrored filter");

static inline uint64_t sn_round_up_to_page(uint64_t size) {
    return sn_divide_up(size, SN_FILE_ALIGNMENT) * SN_FILE_ALIGNMENT;
}

/* The lease table is a head, and then 2^order records. */
enum {
    SN_LEASE_HEAD_SIZE = 24,
    SN_LEASE_SIZE = 40,
    SN_MAX_LEASE_ORDER = 31
};

static inline uint64_t sn_lease_table_size(uint64_t order) {
    return SN_LEASE_HEAD_SIZE + ((uint64_t)SN_LEASE_SIZE << order);
}

/* The most items in one pass. It is small enough for their hashes to stay in the CPU's cache, and
 * for the lock to be held only briefly. */
enum {
    SN_FILE_BATCH = 4096
};

/* What the latest pass over a single item saw. A peek relies on this instead of the lock. */
typedef struct sn_peek_snapshot {
    uint64_t streak; /* how many such passes have come in quick succession */
    uint64_t valid_until_ns;
    sn_layer layer;
    sn_bitmap bitmap;
    uint64_t file_size;
    uint8_t marks[SN_MARKS_SIZE];
} sn_peek_snapshot;

typedef struct sn_file_store {
    sn_store store;
    sn_mapping mapping;
    uint8_t root[SN_ROOT_SIZE]; /* as it was when the file was opened */
    uint64_t id;
    bool has_window;
    bool is_mirrored;
    bool staged;          /* the file is being built, and is not at its location yet */
    char *temporary_path; /* NULL, or the name that a staged file has meanwhile */
    bool checksum_is_due; /* this store has not yet verified the checksum, if there is one */
    bool has_appended;    /* to the log or the manifest, so closing the store syncs the file */
    bool has_torn_tail;   /* it had one when it was opened, and this store may not cut it off */

    /* The rest is for pass.c, under the lock. */
    sn_peek_snapshot snapshot;
    bool mostly_absent; /* most items that reached the last layer in the last pass were absent */
    uint32_t *tallies;  /* a counter for each shard; they are all 0 between uses */
    size_t tally_count;
    uint32_t touched[SN_FILE_BATCH];  /* the shards that the remaining items fall in */
    sn_hash remaining[SN_FILE_BATCH]; /* the hashes of the items that have no answer yet */
    uint32_t indexes[SN_FILE_BATCH];  /* the index of each of those items in the pass */
    uint8_t absent[SN_FILE_BATCH];    /* the kernel's result for each of those items */
} sn_file_store;

static inline sn_file_store *sn_file_of(sn_store *store) {
    return (sn_file_store *)store;
}

/* Stores an aligned word in one step, and only after all earlier writes. */
static inline void sn_file_commit(void *word, uint64_t value) {
    __atomic_store_n((uint64_t *)word, htobe64(value), __ATOMIC_RELEASE);
}

/* ---- directory.c ---- */

/* Takes the lock, and checks that the file is still this filter. On failure the lock is not held.
 * With `write`, the lock is exclusive, and a copy's checksum is cleared. */
seen_status sn_file_lock(sn_file_store *file, bool write);
/* Gives the lock back, and returns `status`. */
seen_status sn_file_unlock(sn_file_store *file, seen_status status);

/* Waits until the file is on the disk, unless it is staged or in memory. It needs no lock. */
seen_status sn_file_sync(const sn_file_store *file);

/* The other functions of directory.c need the lock to be held. */

typedef struct sn_extent {
    uint64_t offset;
    uint64_t size;
} sn_extent;

static inline bool sn_file_contains(const sn_file_store *file, sn_extent extent) {
    return extent.offset <= file->mapping.size && extent.size <= file->mapping.size - extent.offset;
}

/* Reads the marks, and updates the store's copies of them and its `lease_bytes`. */
seen_status sn_file_marks(sn_file_store *file, sn_marks *marks);

/* Gives the record and the blocks of layer `number`, or fails with SEEN_ERR_NOT_FOUND. */
seen_status sn_file_find_layer(const sn_file_store *file, uint64_t number, sn_layer *layer,
                               sn_bitmap *bitmap);
/* Gives the blocks of a layer that the caller knows, or fails with SEEN_ERR_LOST. */
seen_status sn_file_bitmap(const sn_file_store *file, const sn_layer *layer, sn_bitmap *bitmap);

/* A shard's header lies just before its blocks. */
static inline uint8_t *sn_file_header(const sn_bitmap *bitmap, uint32_t shard) {
    return bitmap->blocks + shard * bitmap->stride - SN_HEADER_SIZE;
}

/* Returns NULL if the shard's header is intact, and otherwise what is wrong. */
const char *sn_file_shard_problem(const sn_file_store *file, const sn_layer *layer,
                                  const sn_bitmap *bitmap, uint32_t shard);

/* The size is 0 if there is no lease table. The caller must check the extent's bounds. */
sn_extent sn_file_lease_extent(const sn_file_store *file);

/* Whether a mirrored filter's directory names a lease table whose space is gone or has another use.
 * A power cut can leave it so, since the lease table moves too often to wait for the disk. */
bool sn_file_leases_are_stale(const sn_file_store *file);

/* Checks the extents that the directory names. For a writer it also fills any holes in extents. */
seen_status sn_file_check_extents(sn_file_store *file);

/* Finds `size` zeroed bytes, which count as free until the directory names them. This may move the
 * mapping, so pointers into the file must be taken afresh. */
seen_status sn_file_allocate(sn_file_store *file, uint64_t size, uint64_t *offset);
/* The same, but the bytes start anywhere in a page, and are not zeroed. */
seen_status sn_file_allocate_packed(sn_file_store *file, uint64_t size, uint64_t *offset);
/* Gives the disk back the free pages in and around a range. Whatever is still named stays, so the
 * range need not be checked. This too may move the mapping. */
void sn_file_free(sn_file_store *file, uint64_t offset, uint64_t size);

/* These two do what store.h says of `make_layer` and `remove_layer`. */
seen_status sn_file_add_layer(sn_file_store *file, sn_layer *layer);
seen_status sn_file_drop_layer(sn_file_store *file, const sn_layer *layer);

/* Fails with SEEN_ERR_FULL if the disk has less free space than this. It needs no lock. */
seen_status sn_file_check_room(sn_store *store, uint64_t bytes);

/* ---- lifecycle.c ---- */

/* Closes the file, and deletes it if it is still staged. The store can then be used again. */
void sn_file_detach(sn_file_store *file);

/* Verifies a copy's checksum, if opening put that off. The lock must be held. */
seen_status sn_file_verify_checksum(sn_file_store *file);

/* ---- log.c ---- */

/* These two take the lock themselves. */

/* Mends what a power cut may have left in a mirrored filter that has just been opened. */
seen_status sn_file_recover(sn_file_store *file);
/* Syncs the file, and records that, so that later damage is not taken for a torn tail. */
seen_status sn_file_sync_log(sn_file_store *file);

/* ---- Operations in the store's tables, which store.h and log.h describe ---- */

seen_status sn_file_open(sn_store *store, sn_root *root);
seen_status sn_file_create(sn_store *store, const sn_root *root, bool staged);
seen_status sn_file_publish(sn_store *store, bool overwrite);
seen_status sn_file_destroy(sn_store *store);
seen_status sn_file_pass(sn_store *store, sn_pass *pass);
seen_answer sn_file_peek(sn_store *store, sn_hash hash, bool add);
seen_status sn_file_lease(sn_store *store, const sn_lease_request *request);

seen_status sn_file_begin_log(sn_store *store, const sn_log_start *start, bool replace);
seen_status sn_file_round_trip(sn_store *store, sn_log_round_trip *trip);
seen_status sn_file_read_states(sn_store *store, bool newest, uint32_t most, sn_log_page *page);
seen_status sn_file_add_state(sn_store *store, sn_log_server server, uint64_t number,
                              seen_item state);
seen_status sn_file_trim(sn_store *store, sn_log_server server, uint64_t number);
seen_status sn_file_find_sectors(sn_store *store, sn_sector *sectors, size_t count, bool optional);
seen_status sn_file_read_sectors(sn_store *store, sn_sector *sectors, size_t count);
seen_status sn_file_write_sectors(sn_store *store, sn_sector *sectors, size_t count);
seen_status sn_file_delete_older(sn_store *store, const sn_sector *sectors, size_t count);

#endif
