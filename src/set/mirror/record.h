/* The records of a mirrored filter's log, and the *state* that they lead every reader to. The state
 * follows from the records alone, and not from any fingerprints. So all readers agree on it,
 * however much of the filter they have loaded. This does no I/O. docs/format.md has the bytes. */
#ifndef SEEN_SET_MIRROR_RECORD_H
#define SEEN_SET_MIRROR_RECORD_H

#include "set/mirror/sizing.h"
#include "store/log.h"

enum {
    SN_RECORD_KEYS = 4096, /* the most in one record */
    SN_MAX_RECORD_SIZE = 64 + 8 * SN_RECORD_KEYS,
    /* Sectors are checkpointed in groups. Sector s is in group s % SN_GROUPS. */
    SN_GROUPS = 32,
    SN_MAX_STATE_SIZE = 8 * (16 + 3 * SN_GROUPS + 5 * SN_MAX_TABLES)
};

/* ---- The state ---- */

/* A place in the log: just after the entry with the number `entry`. */
typedef struct sn_position {
    uint64_t term;
    uint64_t entry;
    uint64_t offset; /* about how many bytes have been logged up to here */
} sn_position;

static inline sn_version sn_version_at(sn_position position) {
    return (sn_version){(uint32_t)position.term, position.entry};
}

/* Names a record that removed items: a forget or a clear. It is all zeros for none. */
typedef struct sn_removal {
    uint64_t entry;
    uint64_t tag;
    uint64_t time;
} sn_removal;

typedef struct sn_log_state {
    sn_position at;
    uint64_t tag; /* of the record at that position */
    sn_removal last_removal;
    uint64_t base_changes; /* these two count the records of their kind */
    uint64_t repairs;

    /* Workers take turns at checkpointing. */
    uint64_t turns;         /* how many have begun */
    uint64_t turn_is_taken; /* 1 from a turn's beginning to its end, and otherwise 0 */
    uint64_t turn_time;     /* when a turn last began or ended */
    uint64_t turn_wait_ms;  /* how long after that the others should leave it be */
    uint64_t dropped_at;    /* the last entry that dropped a table, which sectors may still have */
    sn_position saved[SN_GROUPS]; /* the version of each group's sectors; all zeros for none */

    sn_tables tables;
} sn_log_state;

/* Returns the size. */
size_t sn_state_encode(const sn_log_state *state, uint8_t bytes[SN_MAX_STATE_SIZE]);
bool sn_state_decode(const uint8_t *bytes, size_t size, sn_log_state *state);

/* The group whose sectors were checkpointed the longest ago. */
unsigned sn_oldest_group(const sn_log_state *state);

/* ---- Records ---- */

/* The comments name the fields of an sn_log_record that each kind uses. */
typedef enum sn_record_kind {
    /* Adds the `keys` to the open table. It is void unless they all fit. */
    SN_RECORD_ADD = 1,
    /* Adds the `keys` to the table `table_id`, whatever its limit. It has a `guard`. */
    SN_RECORD_MERGE = 2,
    /* Removes the `keys` from every table. It has a `guard` and a `time`. */
    SN_RECORD_FORGET = 3,
    /* Drops every table. It has a `time`. */
    SN_RECORD_CLEAR = 4,
    /* Drops the tables whose generations are before `first_live`, and makes a table of this
     * `generation`, `width` and `limit`, whose id is the record's tag. Unless the limit is 0, that
     * becomes the open table, and the table that was open is closed. */
    SN_RECORD_TABLE = 5,
    /* Gives the table `table_id` this `limit`. It is void unless that table is open. */
    SN_RECORD_LIMIT = 6,
    /* Says that the table `table_id` has `surplus` fewer items than the records before this say.
     * Its writer lost races for so many, or has forgotten them. */
    SN_RECORD_COUNT = 7,
    /* Only begins a new term. */
    SN_RECORD_FENCE = 8,
    /* Says that the base has changed. */
    SN_RECORD_BASE = 9,
    /* Says that sectors have changed outside the log, as when lost sectors were replaced. Mirrors
     * then load again, and put back what they had. */
    SN_RECORD_REPAIR = 10,
    /* Takes a turn at checkpointing, at `time` and for `wait_ms`. It is void unless `turns` is the
     * state's. */
    SN_RECORD_TURN = 11,
    /* Ends a turn at `time`, and asks for a pause of `wait_ms`. The sectors of `group` now have the
     * version `saved`, unless that is all zeros. */
    SN_RECORD_SAVED = 12,
    /* Says that the table `table_id` has `shortfall` more items than the records before this say.
     */
    SN_RECORD_RECOUNT = 13
} sn_record_kind;

typedef struct sn_log_record {
    sn_record_kind kind;
    /* The state's term, as the writer knew it. A record of any other term is *void*: every reader
     * ignores it. A clear, a new table, a new limit, a recount and a fence each begin a new term.
     */
    uint64_t term;
    uint64_t tag; /* a number that no other record has */

    /* 0, or the result of sn_guard. The record is then void if items have been removed since. */
    uint64_t guard;
    uint64_t time; /* Unix time in milliseconds */
    uint64_t table_id;
    uint64_t generation;
    uint64_t first_live;
    uint64_t limit;
    uint64_t surplus;
    uint64_t shortfall;
    uint64_t turns;
    uint64_t wait_ms;
    uint64_t group;
    sn_position saved;

    uint64_t width; /* of a new table, or of the fingerprints in `keys` */
    const uint64_t *keys;
    size_t count;
} sn_log_record;

static inline uint64_t sn_guard(const sn_log_state *state) {
    return state->last_removal.entry + 1;
}

/* Returns the size. */
size_t sn_record_encode(const sn_log_record *record, uint8_t bytes[SN_MAX_RECORD_SIZE]);
/* Returns false if the bytes are no valid record. The record's keys are put in `keys`. */
bool sn_record_decode(const uint8_t *bytes, size_t size, uint64_t keys[SN_RECORD_KEYS],
                      sn_log_record *record);

/* Whether the record would have no effect, if it came next. */
bool sn_record_is_void(const sn_log_state *state, const sn_log_record *record);

/* Moves the state past the next entry, which has this record of `size` bytes. */
void sn_state_advance(sn_log_state *state, const sn_log_record *record, size_t size);

#endif
