/* The file store: a directory page, then an extent for each layer and one for leases.
 *
 * Every operation but a peek runs under the mapping's lock. A process may be killed at any
 * instruction, so each change is prepared aside and then committed by one aligned 8-byte store. */
#ifndef SEEN_STORE_FILE_STATE_H
#define SEEN_STORE_FILE_STATE_H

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
    SN_FILE_CLEARED_AT = SN_FILE_SLOTS_AT + SN_MAX_LAYERS * SN_FILE_SLOT_SIZE,
    SN_FILE_FALLBACK_MARK_AT = SN_FILE_CLEARED_AT + 8,
    SN_FILE_FALLBACK_AT = SN_FILE_FALLBACK_MARK_AT + 8,
    SN_FILE_DIRECTORY_SIZE = 12288,
    SN_FILE_ALIGNMENT = 4096
};

_Static_assert(SN_FILE_FALLBACK_AT + SN_FALLBACK_RECORD_SIZE <= SN_FILE_DIRECTORY_SIZE,
               "the fallback's record lies in the directory");

/* Small enough for a batch's hashes to stay in the CPU's cache, and for locks to be short. */
enum {
    SN_FILE_BATCH = 4096
};

/* What the last pass over one item found, for peek.c. */
typedef struct sn_peeks {
    uint64_t run;
    uint64_t until_ns;
    sn_layer layer;
    sn_bitmap bitmap;
    uint64_t mapped;
    uint8_t marks[SN_MARKS_SIZE];
} sn_peeks;

typedef struct sn_file_store {
    sn_store store;
    sn_mapping mapping;
    uint8_t root[SN_ROOT_SIZE];
    uint64_t id;
    bool has_window;
    bool staged;
    bool unverified;      /* its checksum has been taken on trust */
    atomic_bool leased;   /* as of the last pass, so that an add with no leases locks once */
    char *temporary_path; /* a staged file's, where the file system has no unnamed files */

    /* For passes, under the lock. */
    sn_peeks peeks;
    bool mostly_absent; /* were the items that last reached the last layer */
    uint32_t *tallies;  /* one for each shard; zero between uses */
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

#endif
