/* What a store keeps for a mirrored filter: a log in numbered segments of bytes, and how far each
 * part of the checkpoint has come. It knows nothing of what the bytes mean. One thread at a time.
 */
#ifndef SEEN_STORE_LOG_H
#define SEEN_STORE_LOG_H

#include "store/store.h"

/* A sector is the same share of every layer's shards. */
enum {
    SN_SECTORS = 256
};

/* Appends to a segment, reads from it, and reads the marks, in that order. */
typedef struct sn_trip {
    uint64_t segment;
    const uint8_t
        *record; /* or NULL; it is sent at most once, and never to a server that `moved` */
    size_t record_size;
    size_t from;
    uint8_t *bytes;
    size_t size;    /* the most to read, and then what was read */
    bool confirm;   /* what it reads must have reached the replicas that the place waits for */
    bool has_marks; /* set to ask for them; it may read them unasked */

    bool moved;      /* the server may not be that of the last trip that succeeded */
    bool sent;       /* the record may have been appended; this holds on failure too */
    uint64_t length; /* the segment's, just after the record; 0 if that is unknown */
    sn_marks marks;
} sn_trip;

typedef struct sn_log_ops {
    seen_status (*trip)(sn_store *store, sn_trip *trip);
    /* Writes the segment unless it is there, and then raises SN_LOG_MADE past it. It does nothing
     * on another server than the last trip's, which may have forgotten the segment before. */
    seen_status (*begin)(sn_store *store, uint64_t segment, const uint8_t *header, size_t size);
    /* Deletes the segments from `first` up to `end`. */
    seen_status (*remove)(sn_store *store, uint64_t first, uint64_t end);
    /* The bytes of those segments. */
    seen_status (*measure)(sn_store *store, uint64_t first, uint64_t end, uint64_t *bytes);
    /* Gives back the room that a closed segment keeps for more. */
    seen_status (*trim)(sn_store *store, uint64_t segment);

    /* Moves the shared turn on by `count` sectors, and gives where it was. Also reads, for each
     * sector, the segment before which the checkpoint has all of the log. */
    seen_status (*take_turn)(sn_store *store, uint32_t count, uint32_t *first,
                             uint64_t folded[SN_SECTORS]);
    /* Raises those numbers for the sectors that are `done`, and reads them all. NULL zeroes all. */
    seen_status (*note_folded)(sn_store *store, const bool *done, uint64_t segment,
                               uint64_t folded[SN_SECTORS]);
    /* ORs the blocks in, and raises the shard's count to at least `count`, in one step: a mirror
     * that loaded the bits without their count would overfill the layer. */
    seen_status (*fold_shard)(sn_store *store, const sn_layer *layer, uint32_t shard,
                              const uint8_t *blocks, uint64_t count);
} sn_log_ops;

#endif
