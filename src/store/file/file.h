/* The file store: a directory page, then an extent for each layer and one for leases.
 *
 * Every operation runs under the mapping's lock. A process may be killed at any instruction, so
 * each change is prepared aside and then committed by one aligned 8-byte store. */
#ifndef SEEN_STORE_FILE_FILE_H
#define SEEN_STORE_FILE_FILE_H

#include <stdatomic.h>

#include "core/bytes.h"
#include "core/kernel.h"
#include "store/file/mapping.h"
#include "store/store.h"

/* Byte offsets in the directory. */
enum {
    SN_FILE_MARKS_AT = 64,
    SN_FILE_CHECKSUM_AT = 112, /* of an unchanged copy, else 0 */
    SN_FILE_LEASES_AT = 120,   /* the lease table's offset plus log2 of its entries, or 0 */
    SN_FILE_SLOTS_AT = 128,    /* each a layer's record, then its extent's offset or 0 */
    SN_FILE_SLOT_SIZE = SN_LAYER_RECORD_SIZE + 8,
    SN_FILE_DIRECTORY_SIZE = 12288,
    SN_FILE_ALIGNMENT = 4096
};

/* Small enough for a batch's hashes to stay in the CPU's cache, and for locks to be short. */
enum {
    SN_FILE_BATCH = 4096
};

typedef struct sn_file_store {
    sn_store store;
    sn_mapping mapping;
    uint8_t root[SN_ROOT_SIZE];
    uint64_t id;
    bool staged;
    atomic_bool leased;   /* as of the last visit, so that an add with no leases locks once */
    char *temporary_path; /* a staged file's, where the file system has no unnamed files */

    /* For visits, under the lock. */
    uint32_t *tallies; /* one for each shard; zero between uses */
    size_t tally_count;
    uint32_t touched[SN_FILE_BATCH];
    sn_hash pending[SN_FILE_BATCH];
    uint32_t origins[SN_FILE_BATCH];
    uint8_t absent[SN_FILE_BATCH];
} sn_file_store;

static inline sn_file_store *sn_file_of(sn_store *store) {
    return (sn_file_store *)store;
}

/* Stores a word whole, and after all earlier writes. */
static inline void sn_file_commit(void *word, uint64_t value) {
    __atomic_store_n((uint64_t *)word, htobe64(value), __ATOMIC_RELEASE);
}

/* ---- directory.c ---- */

/* Takes the lock and checks that the file is still this filter. */
seen_status sn_file_enter(sn_file_store *file, bool write);
/* Drops the lock, and returns `status`. */
seen_status sn_file_leave(sn_file_store *file, seen_status status);

seen_status sn_file_marks(const sn_file_store *file, sn_marks *marks);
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

/* ---- lifecycle.c ---- */

seen_status sn_file_open(sn_store *store, sn_root *root);
seen_status sn_file_create(sn_store *store, const sn_root *root, bool staged);
seen_status sn_file_publish(sn_store *store, bool overwrite);
seen_status sn_file_destroy(sn_store *store);
void sn_file_detach(sn_file_store *file);

/* ---- shards.c ---- */

/* NULL, or what is wrong with the shard. */
const char *sn_file_shard_problem(const sn_file_store *file, const sn_layer *layer,
                                  const sn_bitmap *bitmap, uint32_t shard);
seen_status sn_file_survey(sn_store *store, const sn_layer *layer, bool count_bits,
                           sn_shard_state *states);
seen_status sn_file_read_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                               uint8_t *blocks, uint64_t *count);
seen_status sn_file_write_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                const uint8_t *blocks, uint64_t count);
seen_status sn_file_merge_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                const uint8_t *blocks, uint64_t added);
seen_status sn_file_repair_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 bool sealed);

/* ---- visit.c and leases.c ---- */

seen_status sn_file_visit(sn_store *store, sn_visit *visit);
seen_status sn_file_lease(sn_store *store, const sn_lease_request *request);

typedef struct sn_extent {
    uint64_t offset;
    uint64_t size;
} sn_extent;

/* The lease table's; empty if there is none. */
sn_extent sn_file_lease_extent(const sn_file_store *file);

#endif
