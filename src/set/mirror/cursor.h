/* A position in the log, which only moves forward. It knows nothing of bits.
 *
 * Each read begins with the tag that the last one ended in. So a segment that was deleted, made
 * anew or rolled back never passes for the one that the cursor was in. */
#ifndef SEEN_SET_MIRROR_CURSOR_H
#define SEEN_SET_MIRROR_CURSOR_H

#include "set/mirror/record.h"
#include "store/log.h"

enum {
    SN_STALENESS_MS = 100,
    SN_READ_SIZE = 4 * SN_MAX_RECORD
};

#define SN_STRAYS UINT64_MAX /* more than one */

/* Why a cursor cannot go on until it is placed again. */
typedef enum sn_gap {
    SN_NO_GAP,
    SN_UNPLACED,
    SN_BEHIND,     /* its segment has been folded and deleted */
    SN_ROLLED_BACK /* the log no longer has all that it has read */
} sn_gap;

typedef struct sn_cursor sn_cursor;

/* On failure the cursor stays before the header or the entry. */
typedef struct sn_log_reader {
    seen_status (*reach_layer)(sn_cursor *cursor, uint64_t layer);
    /* Called before the state advances. `awaited` is set for the entry that is being appended. */
    seen_status (*take)(sn_cursor *cursor, const sn_entry *entry, bool awaited);
    uint64_t (*segment_size)(sn_cursor *cursor); /* for the next one */
} sn_log_reader;

struct sn_cursor {
    sn_store *store;
    const sn_log_reader *reader;
    bool writable;
    uint64_t writer; /* new at each placing, as what it wrote before is no longer its own to win */
    uint64_t last_tag; /* of those that it has made up; starts at random */

    sn_gap gap;
    uint64_t segment;
    size_t size;   /* the segment's */
    size_t offset; /* 0 until the header has been read */
    uint64_t tag;  /* the one that ends at `offset` */
    sn_log_state state;
    sn_marks marks;
    uint64_t marks_asked_at; /* 0 makes the next trip read them */

    bool moved; /* it has yet to find its position on what may be another server */

    /* The entry of the last call has been read back, or else it may have counted or may yet. */
    bool met, doubt;
    uint64_t stray; /* the tag of an add that an earlier call left in doubt, or 0, or SN_STRAYS */
    bool unsettled; /* there is one whose outcome it will never learn */

    size_t closed_at; /* the length of the last segment that an entry of its own closed, or 0 */
    uint64_t closed;  /* and that segment */

    sn_hash hashes[SN_RECORD_ITEMS];
    uint8_t record[SN_MAX_RECORD];
    uint8_t bytes[SN_READ_SIZE];
};

/* At the first segment, or at the last. It must be placed before it can follow. */
seen_status sn_cursor_place(sn_cursor *cursor, bool at_start);

/* Appends `entry`, which may be NULL, and reads to the end of the log or to a gap. It drops a
 * switch to a layer that has not been made. */
seen_status sn_cursor_follow(sn_cursor *cursor, const sn_entry *entry);

/* After SEEN_ERR_LOST or SEEN_ERR_FORMAT: gives up the rest of its segment, or the next if it has
 * read this one. */
seen_status sn_cursor_skip(sn_cursor *cursor);

#endif
