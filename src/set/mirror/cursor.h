/* A cursor is a position in the log, which only moves forward. It appends records, and passes every
 * record that it reads to a reader. It knows nothing of bits.
 *
 * Each read begins with the tag that the previous read ended in. So a segment that was deleted,
 * made anew or rolled back is never mistaken for the segment that the cursor was in.
 *
 * A record is *in doubt* if it was sent but has not been read back, so that it may have taken
 * effect, or may yet. */
#ifndef SEEN_SET_MIRROR_CURSOR_H
#define SEEN_SET_MIRROR_CURSOR_H

#include "set/mirror/record.h"
#include "store/log.h"

enum {
    SN_STALENESS_MS = 100, /* how long a mirror may answer "seen" after it has read the log */
    SN_READ_SIZE = 4 * SN_MAX_RECORD /* the most bytes that one round trip reads */
};

/* In `doubtful_tag`: more than one add is in doubt. */
#define SN_SEVERAL_TAGS UINT64_MAX

/* Why a cursor cannot go on until sn_cursor_seek is called. */
typedef enum sn_gap {
    SN_NO_GAP,
    SN_NO_POSITION, /* the cursor is new, or its owner has discarded the position */
    SN_BEHIND,      /* the cursor's segment has been checkpointed and deleted */
    SN_ROLLED_BACK  /* the log no longer has all that the cursor has read */
} sn_gap;

typedef struct sn_cursor sn_cursor;

/* What a cursor calls as it reads. If a call fails, the cursor stays before the header or
 * record. */
typedef struct sn_log_reader {
    /* Says that the segment which the cursor is entering begins by adding to `layer`. */
    seen_status (*reach_layer)(sn_cursor *cursor, uint64_t layer);
    /* Is called while the cursor's `state` is still that before the record. `awaited` is true for
     * the record that the present call of sn_cursor_follow is appending. */
    seen_status (*apply_record)(sn_cursor *cursor, const sn_log_record *record, bool awaited);
    /* Returns the size for a segment that the cursor is about to begin. */
    uint64_t (*next_segment_size)(sn_cursor *cursor);
} sn_log_reader;

struct sn_cursor {
    sn_store *store;
    const sn_log_reader *reader;
    bool writable;
    /* Identifies this cursor's records. It changes at each seek, since a record that is then read
     * again must not win its items again. */
    uint64_t writer;
    uint64_t
        last_tag; /* the last tag that this cursor made up; it counts up from a random number */

    sn_gap gap;
    uint64_t segment;
    size_t segment_size;
    size_t offset; /* in the segment; 0 until the header has been read */
    uint64_t tag;  /* the tag that ends at `offset` */
    sn_log_state state;
    sn_marks marks;
    uint64_t marks_asked_at; /* by the steady clock; 0 makes the next round trip read the marks */

    bool server_changed; /* the server may have changed, and `tag` has not been found there yet */

    /* What became of the record that the last call of sn_cursor_follow was to append. If neither is
     * set, the record has had no effect. */
    bool read_back, in_doubt;
    /* The tag of an add that an earlier call left in doubt, or 0, or SN_SEVERAL_TAGS. */
    uint64_t doubtful_tag;
    bool outcome_lost; /* the cursor will never learn what some add in doubt has won */

    /* The last segment that a record of this cursor closed, and that segment's length. While the
     * length is not 0, this worker is due to checkpoint. */
    size_t closed_length;
    uint64_t closed_segment;

    sn_hash hashes[SN_RECORD_ITEMS]; /* of the record being read */
    uint8_t encoded[SN_MAX_RECORD];  /* the record being appended */
    uint8_t bytes[SN_READ_SIZE];     /* what the last round trip read */
};

/* Puts the cursor at the start of the log's first segment, or else of its last, and ends any
 * gap. */
seen_status sn_cursor_seek(sn_cursor *cursor, bool at_start);

/* Appends `record`, unless it is NULL, and reads on to the end of the log or to a gap. A gap is no
 * failure. A switch to a layer that has not been made is dropped. */
seen_status sn_cursor_follow(sn_cursor *cursor, const sn_log_record *record);

/* Moves past the damage for which sn_cursor_follow returned SEEN_ERR_LOST or SEEN_ERR_FORMAT. That
 * gives up the rest of the cursor's segment, or the next segment if the cursor was at the end. */
seen_status sn_cursor_skip(sn_cursor *cursor);

#endif
