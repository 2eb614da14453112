/* The *old log* is the log of a mirrored filter that release 1.1 wrote. Such a filter is a chain of
 * Bloom layers, its *checkpoint*, and the newest items are only in the log. The log is the numbered
 * *segments* from the mark SN_LOG_START up to SN_LOG_MADE. A segment is a header and then records,
 * and the first record to reach the segment's size *closes* it: later bytes are void.
 * docs/format.md draws the bytes.
 *
 * An sn_old_log is a position in that log, with the hashes that it has read. One thread may use it
 * at a time. */
#ifndef SEEN_SET_MIGRATION_OLD_LOG_H
#define SEEN_SET_MIGRATION_OLD_LOG_H

#include "store/store.h"

enum {
    /* Release 1.1 kept a few hundred segments at most, so marks that list more are damaged. */
    SN_MAX_SEGMENTS = 1 << 16
};

typedef enum sn_old_log_use {
    SN_READ_HASHES,    /* read all segments, and fail if one is lost or damaged */
    SN_SALVAGE_HASHES, /* read all segments, and give up what cannot be read */
    SN_READ_COUNTS     /* read only the last segment, and keep no hashes */
} sn_old_log_use;

/* The caller sets `store` and `use`, and zeroes the rest. */
typedef struct sn_old_log {
    sn_store *store;
    sn_old_log_use use;
    sn_marks marks; /* as they were just before the log was last read */

    /* The position. */
    uint64_t first_segment; /* where the reading began */
    uint64_t segment;
    size_t segment_size;
    size_t offset;    /* in the segment; 0 until its header has been read */
    uint64_t tag;     /* the random number that ends the header or the record before `offset` */
    bool is_given_up; /* the rest of the segment cannot be read */

    /* What the records before the position have said. */
    uint64_t layer;                /* the number of the layer that takes items */
    uint64_t logged;               /* how many hashes that layer has accepted */
    uint64_t items[SN_MAX_LAYERS]; /* of each layer, by its number modulo SN_MAX_LAYERS */
    uint64_t last_write;           /* the tag of the last record that a worker of 1.1 wrote */
    uint64_t segments_given_up;
    struct sn_bucket *buckets; /* hold the accepted hashes; NULL while there are none */
} sn_old_log;

/* Frees the hashes, and goes back to before the first segment. */
void sn_old_log_reset(sn_old_log *log);

/* Reads the marks, and then reads on to the end of the log. Each item that was added before this
 * call is then among the hashes, or else in the checkpoint. If the marks say that the filter has
 * been migrated, there are no hashes. */
seen_status sn_old_log_follow(sn_old_log *log);

/* Closes the last segment with records that have no effect, and follows the log to that end. */
seen_status sn_old_log_close(sn_old_log *log);

/* Whether any of the layers has accepted the hash. */
bool sn_old_log_has(const sn_old_log *log, const sn_layer *layers, size_t layer_count,
                    sn_hash hash);

/* Whether any of the hashes belongs in the shard. */
bool sn_old_log_touches(const sn_old_log *log, const sn_layer *layer, uint32_t shard);

/* Adds to a shard's blocks the hashes that belong there, and returns how many were absent. */
uint64_t sn_old_log_apply(const sn_old_log *log, const sn_layer *layer, uint32_t shard,
                          uint8_t *blocks);

static inline bool sn_is_migrated(const sn_marks *marks) {
    return marks->at[SN_LOG_BEGUN] != 0;
}

/* Whether the status says that stored data is lost or damaged. */
static inline bool sn_is_loss(seen_status status) {
    return status == SEEN_ERR_LOST || status == SEEN_ERR_FORMAT;
}

#endif
