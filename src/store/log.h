/* What a store keeps for a mirrored filter, besides its layers: a log in numbered segments of
 * bytes, and the progress of checkpointing. The store does not know what the log's bytes mean.
 * set/mirror/state.h explains the protocol and its words. Only one thread at a time may use a
 * store's log. */
#ifndef SEEN_STORE_LOG_H
#define SEEN_STORE_LOG_H

#include "store/store.h"

/* A filter is checkpointed by sectors. Each sector is the same share of every layer's shards. */
enum {
    SN_SECTORS = 256
};

/* One round trip, which appends to a segment, reads from it and reads the marks, in that order. */
typedef struct sn_log_round_trip {
    /* The caller sets these. */
    uint64_t segment;
    /* The bytes to append, or NULL. They are sent at most once, and not if `server_changed`. */
    const uint8_t *record;
    size_t record_size;
    size_t from;    /* the offset in the segment at which to read */
    uint8_t *bytes; /* receives what is read */
    size_t size;    /* the most bytes to read; afterwards, how many were read */
    bool confirm;   /* wait until what is read has reached the replicas that the place waits for */
    bool has_marks; /* asks for the marks; the store also sets this if it reads them unasked */

    /* The store sets these. */
    bool server_changed; /* the server may not be that of the last successful round trip */
    bool sent;           /* the record may have been appended; this is valid after a failure too */
    uint64_t length;     /* the segment's length just after the append, or 0 if that is unknown */
    sn_marks marks;
} sn_log_round_trip;

typedef struct sn_log_ops {
    seen_status (*round_trip)(sn_store *store, sn_log_round_trip *round_trip);
    /* Writes the segment's header unless the segment exists, and then raises SN_LOG_MADE past it.
     * This does nothing if the server may have changed since the last round trip, because the new
     * server may have lost the previous segment. */
    seen_status (*begin)(sn_store *store, uint64_t segment, const uint8_t *header, size_t size);
    /* Deletes the segments from `first` up to, but not including, `end`. */
    seen_status (*remove)(sn_store *store, uint64_t first, uint64_t end);
    /* Sums the lengths of the segments from `first` up to, but not including, `end`. */
    seen_status (*measure)(sn_store *store, uint64_t first, uint64_t end, uint64_t *bytes);
    /* Frees the spare memory that the server keeps for appending to a segment that is closed. */
    seen_status (*trim)(sn_store *store, uint64_t segment);

    /* Reserves the next `count` sectors for the caller to checkpoint, starting at `*first`, by
     * advancing a counter that all workers share. It also reads the progress: the checkpoint of
     * sector s has all the items of the segments before `checkpointed[s]`. */
    seen_status (*take_turn)(sn_store *store, uint32_t count, uint32_t *first,
                             uint64_t checkpointed[SN_SECTORS]);
    /* Raises the progress of each sector that is `done` to `segment`, and reads the progress of all
     * sectors. If `done` is NULL, it resets all progress and the turn to 0 instead. */
    seen_status (*save_progress)(sn_store *store, const bool *done, uint64_t segment,
                                 uint64_t checkpointed[SN_SECTORS]);
    /* ORs the blocks into a shard, and raises the shard's count to at least `count`. That is one
     * atomic step, since a mirror that loaded the bits without their count would overfill the
     * layer. */
    seen_status (*checkpoint_shard)(sn_store *store, const sn_layer *layer, uint32_t shard,
                                    const uint8_t *blocks, uint64_t count);
} sn_log_ops;

#endif
