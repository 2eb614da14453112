/* The bytes of the log, and the state that they lead every reader to. docs/format.md draws them. */
#ifndef SEEN_SET_MIRROR_RECORD_H
#define SEEN_SET_MIRROR_RECORD_H

#include "core/format.h"

enum {
    SN_TAG_SIZE = 8, /* a header and a record each end in a number that no other has */
    SN_SEGMENT_HEADER_SIZE = 40 + 8 * SN_MAX_LAYERS + 8 + SN_TAG_SIZE,
    SN_MAX_SEGMENT = 3 << 20, /* and the record that passes it */
    SN_RECORD_HEAD_SIZE = 40,
    SN_RECORD_ITEMS = 4096,
    SN_MAX_RECORD = SN_RECORD_HEAD_SIZE + 16 * SN_RECORD_ITEMS + SN_TAG_SIZE
};

#define SN_ALL_SHARDS UINT64_MAX

/* It follows from the records alone, and not from any bits, so all readers agree on it. */
typedef struct sn_log_state {
    uint64_t layer;                /* the one that takes items */
    uint64_t logged;               /* the hashes that it has taken */
    uint64_t items[SN_MAX_LAYERS]; /* by layer, as its last writer counted them */
} sn_log_state;

typedef struct sn_segment_header {
    uint64_t number;
    uint64_t size; /* the first record to reach this is its last */
    sn_log_state state;
    uint64_t tag;
} sn_segment_header;

typedef enum sn_entry_kind {
    SN_ENTRY_ADD = 1,
    SN_ENTRY_SWITCH = 2, /* to a later layer */
    SN_ENTRY_RELOAD = 3  /* the checkpoint has gained bits that are not in the log */
} sn_entry_kind;

/* One record of the log. */
typedef struct sn_entry {
    sn_entry_kind kind;
    uint64_t layer;
    uint64_t shard; /* of a reload; SN_ALL_SHARDS is for every layer too */
    uint64_t
        surplus;    /* of an add: `logged` less the layer's items, as far as its writer had read */
    uint64_t limit; /* of an add: the items that the layer takes */
    uint32_t count;
    const sn_hash *hashes;
    uint64_t writer;
    uint64_t tag;
} sn_entry;

void sn_segment_header_encode(const sn_segment_header *header,
                              uint8_t bytes[SN_SEGMENT_HEADER_SIZE]);
bool sn_segment_header_decode(const uint8_t *bytes, size_t size, sn_segment_header *header);

static inline size_t sn_entry_size(uint32_t count) {
    return SN_RECORD_HEAD_SIZE + (size_t)16 * count + SN_TAG_SIZE;
}

void sn_entry_encode(const sn_entry *entry, uint8_t *bytes);
/* Returns its size; 0 if `bytes` end before it does, and SIZE_MAX if it is damaged. */
size_t sn_entry_decode(const uint8_t *bytes, size_t size, sn_hash hashes[SN_RECORD_ITEMS],
                       sn_entry *entry);

/* How many of an add's hashes count, from the first on. The rest are void. */
uint32_t sn_entry_taken(const sn_log_state *state, const sn_entry *entry);
void sn_log_state_advance(sn_log_state *state, const sn_entry *entry);

#endif
