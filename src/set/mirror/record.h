/* The bytes of a mirrored filter's log, and the state that they lead every reader to. A segment is
 * a header and then records. Each header and each record ends in a *tag*, a number that no other
 * header or record has. docs/format.md draws the bytes. */
#ifndef SEEN_SET_MIRROR_RECORD_H
#define SEEN_SET_MIRROR_RECORD_H

#include "core/format.h"

enum {
    SN_TAG_SIZE = 8,
    SN_SEGMENT_HEADER_SIZE = 40 + 8 * SN_MAX_LAYERS + 8 + SN_TAG_SIZE,
    SN_MAX_SEGMENT = 3 << 20, /* in bytes; a segment's last record may reach beyond this */
    SN_RECORD_HEAD_SIZE = 40,
    SN_RECORD_ITEMS = 4096, /* the most hashes in one record */
    SN_MAX_RECORD = SN_RECORD_HEAD_SIZE + 16 * SN_RECORD_ITEMS + SN_TAG_SIZE
};

/* In a reload record, this stands for every shard of every layer. */
#define SN_ALL_SHARDS UINT64_MAX

/* The state follows from the records alone, and not from any bits, so all readers agree on it. */
typedef struct sn_log_state {
    uint64_t layer;  /* the number of the layer that takes new items */
    uint64_t logged; /* how many hashes that layer has accepted, including those that lost a race */
    /* How many items each layer has, as its last writer counted them. The index is the layer's
     * number modulo SN_MAX_LAYERS. */
    uint64_t items[SN_MAX_LAYERS];
} sn_log_state;

typedef struct sn_segment_header {
    uint64_t number;
    uint64_t size; /* the first record to reach this offset *closes* the segment, and is its last */
    sn_log_state state; /* before the segment's first record */
    uint64_t tag;
} sn_segment_header;

typedef enum sn_log_record_kind {
    SN_RECORD_ADD = 1,
    SN_RECORD_SWITCH = 2, /* from here on, adds go to a newer layer */
    SN_RECORD_RELOAD = 3  /* the checkpoint has gained bits that are not in the log */
} sn_log_record_kind;

typedef struct sn_log_record {
    sn_log_record_kind kind;
    uint64_t layer;
    uint64_t shard; /* of a reload: the shard to load again, or SN_ALL_SHARDS */
    /* Of an add: how many of the `logged` hashes were not new items, as far as its writer had read
     * the log. So a reader takes the layer to have `logged - surplus` items. */
    uint64_t surplus;
    uint64_t limit; /* of an add: the most items that the layer may have */
    uint32_t count; /* of `hashes`, which only an add has */
    const sn_hash *hashes;
    uint64_t writer; /* identifies the cursor that appended the record */
    uint64_t tag;
} sn_log_record;

void sn_segment_header_encode(const sn_segment_header *header,
                              uint8_t bytes[SN_SEGMENT_HEADER_SIZE]);
/* Returns false if the bytes do not start with a valid header. */
bool sn_segment_header_decode(const uint8_t *bytes, size_t size, sn_segment_header *header);

/* The size in bytes of a record with `count` hashes. */
static inline size_t sn_log_record_size(uint32_t count) {
    return SN_RECORD_HEAD_SIZE + (size_t)16 * count + SN_TAG_SIZE;
}

void sn_log_record_encode(const sn_log_record *record, uint8_t *bytes);
/* Decodes the record at the start of `bytes`, and puts its hashes in `hashes`. Returns the record's
 * size, or 0 if the bytes end before the record does, or SIZE_MAX if the record is damaged. */
size_t sn_log_record_decode(const uint8_t *bytes, size_t size, sn_hash hashes[SN_RECORD_ITEMS],
                            sn_log_record *record);

/* Returns how many of the record's hashes, from the first on, the layer accepts. Every reader
 * ignores the others, because the layer is full or the log has switched to another layer. */
uint32_t sn_accepted_hashes(const sn_log_state *state, const sn_log_record *record);
/* Turns the state before the record into the state after it. */
void sn_log_state_advance(sn_log_state *state, const sn_log_record *record);

#endif
