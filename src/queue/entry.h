/* An entry of a queue: its bytes, which are the same in every backend, and the rules that change
 * it. docs/format.md draws the bytes, and redis/lua has the same rules for Redis.
 *
 *     an offer ──> waiting ──> running ──> done, or unrecorded while the filter is full
 *                    ^          │  │
 *                 delayed <─────┘  └─────> given up
 *
 * A lease that runs out is a *death* of the entry. After two deaths in a row the entry is a
 * *suspect* instead of waiting or delayed, and is only handed to a worker that holds nothing else.
 *
 * An entry keeps its last few distinct sightings, newest first. Each has a *body*: a payload and
 * its item, where the item is stored only if it is not part of the payload. Times are in
 * microseconds. */
#ifndef SEEN_QUEUE_ENTRY_H
#define SEEN_QUEUE_ENTRY_H

#include <stdbool.h>

#include "seen.h"

/* These numbers are stored. */
typedef enum sn_entry_state {
    SN_WAITING = 0,
    SN_DELAYED = 1,
    SN_RUNNING = 2,
    SN_SUSPECTED = 3,
    SN_GIVEN_UP = 4,
    SN_UNRECORDED = 5,
    SN_ENTRY_STATES
} sn_entry_state;

/* These numbers are stored too. */
typedef enum sn_sighting_mark {
    SN_UNTRIED = 0,
    SN_TRIED = 1,
    SN_BEING_TRIED = 2 /* the running task is the first to have this body */
} sn_sighting_mark;

enum {
    SN_KEPT_SIGHTINGS = 4,
    SN_BODY_HEAD = 7,
    SN_MAX_REASON = 255
};

/* How long a given-up entry rests, under SEEN_HOTTEST. */
#define SN_REST_US (UINT64_C(24) * 3600 * 1000000)

typedef struct sn_sighting {
    sn_sighting_mark mark;
    seen_item body;
} sn_sighting;

/* It points to its reason and its bodies, and owns none of them. */
typedef struct sn_entry {
    sn_entry_state state;
    uint8_t deaths;
    bool forced; /* it is handed out even if its item is seen */
    bool again;  /* it was forced while it ran, and so starts afresh when that attempt ends */
    uint16_t attempts;
    uint32_t sightings;
    int32_t priority;
    uint64_t time;  /* when it is due, its lease ends, or it was given up or done */
    uint64_t heard; /* when it was last offered; with `again`, when it is to start afresh */
    uint64_t token; /* of the task that is running, or that failed last; otherwise 0 */
    seen_item reason;
    size_t kept_count;
    sn_sighting kept[SN_KEPT_SIGHTINGS];
} sn_entry;

/* ---- Bytes ---- */

/* Writes at most SN_BODY_HEAD bytes more than the item and the payload have. */
seen_item sn_body_encode(seen_item item, seen_item payload, uint8_t *bytes);
/* Points `item` and `payload` into the body. Returns false if the body is malformed. */
bool sn_body_decode(seen_item body, seen_item *item, seen_item *payload);

size_t sn_entry_size(const sn_entry *entry);
void sn_entry_encode(const sn_entry *entry, uint8_t *bytes);
/* Points the entry into the bytes. Returns false unless they are a whole entry with sound bodies.
 */
bool sn_entry_decode(seen_item bytes, sn_entry *entry);

/* ---- Rules ----
 *
 * In these, every field of the policy in `terms` is filled in. */

/* A waiting entry with one sighting. */
sn_entry sn_entry_new(seen_item body, uint64_t now);
/* Counts a sighting, and makes its body the newest. A body that the entry has keeps its mark. */
void sn_entry_add_sighting(sn_entry *entry, seen_item body, uint64_t now);
/* Makes the entry waiting, delayed or a suspect, and due at `time`. */
void sn_entry_make_due(sn_entry *entry, uint64_t time, uint64_t now);

/* Starts an attempt with the newest body that has not been tried, or else with the newest. */
void sn_entry_start(sn_entry *entry, uint64_t token, uint64_t lease_end);
/* Ends the attempt of an entry that has `again`. */
void sn_entry_start_afresh(sn_entry *entry, uint64_t now);
/* Ends the attempt as if it had not been made. */
void sn_entry_put_back(sn_entry *entry, uint64_t time, uint64_t now);
/* Counts the attempt as failed at the time `at`. The entry keeps its token, so that a second call
 * for the same task can be recognized. */
void sn_entry_fail(sn_entry *entry, const seen_terms *terms, seen_item reason, uint64_t at,
                   uint64_t now);
/* Ends an attempt whose lease has run out. Returns whether it counts, as it does for a suspect. */
bool sn_entry_expire(sn_entry *entry, const seen_terms *terms, uint64_t now);

/* Waiting entries are handed out in the order of their ranks, and then of their times. */
int64_t sn_entry_rank(const sn_entry *entry, seen_order order);
/* The entry's state as seen.h gives it, which is one bit. */
uint32_t sn_entry_public_state(const sn_entry *entry, uint64_t now);

/* The part of a caller's reason that an entry keeps. It is cut between characters of UTF-8. */
seen_item sn_reason_of(const seen_terms *terms);

#endif
