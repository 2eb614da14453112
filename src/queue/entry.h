/* The bytes of a queue's entry, which are the same in every backend. docs/format.md draws them.
 * redis/scripts.c has the same rules again, in Lua.
 *
 * An entry is a head and then its last few distinct sightings, newest first. The head has the token
 * of the running task or 0, the number of attempts and the number of sightings. A sighting is a
 * state, a size and a *body*. A body is a payload and its item, and stores the item only if that is
 * not part of the payload. */
#ifndef SEEN_QUEUE_ENTRY_H
#define SEEN_QUEUE_ENTRY_H

#include <stdbool.h>

#include "seen.h"

enum {
    /* The offsets of the head's fields. */
    SN_TOKEN_AT = 0,
    SN_ATTEMPTS_AT = 8,
    SN_SIGHTINGS_AT = 10,
    /* The sizes of the fixed parts. */
    SN_ENTRY_HEAD = 14,
    SN_SIGHTING_HEAD = 3,
    SN_BODY_HEAD = 6,

    SN_KEPT_SIGHTINGS = 4,
    SN_MAX_SIGHTING = SN_SIGHTING_HEAD + SN_BODY_HEAD + 2 * SEEN_MAX_PAYLOAD,
    SN_MAX_ENTRY = SN_ENTRY_HEAD + SN_KEPT_SIGHTINGS * SN_MAX_SIGHTING
};

typedef struct sn_entry_bytes {
    size_t size;
    uint8_t bytes[SN_MAX_ENTRY];
} sn_entry_bytes;

/* Encodes a sighting that has not been tried, and returns its size. */
size_t sn_sighting_encode(seen_item item, seen_item payload, uint8_t bytes[SN_MAX_SIGHTING]);
/* Points `item` and `payload` into the body. Returns false if the body is malformed. */
bool sn_body_decode(seen_item body, seen_item *item, seen_item *payload);

/* Copies stored bytes into `entry`. Returns false if they are not a head and whole sightings. */
bool sn_entry_load(sn_entry_bytes *entry, const void *bytes, size_t size);
/* Counts a sighting, and makes it the entry's newest. If the entry has the same body already, that
 * moves to the front and keeps its state. If the entry's size is 0, this starts a new entry. */
void sn_entry_add_sighting(sn_entry_bytes *entry, seen_item sighting);
/* Stores the token and counts an attempt. Returns the body for the attempt: the newest that has not
 * been tried, or else the newest. */
seen_item sn_entry_start_attempt(sn_entry_bytes *entry, uint64_t token);
/* Clears the token. An attempt that is `counted` leaves its body marked as tried. Otherwise the
 * entry becomes as it was before the attempt. */
void sn_entry_end_attempt(sn_entry_bytes *entry, bool counted);
seen_item sn_entry_newest_body(const sn_entry_bytes *entry);

/* Returns the microseconds to wait after `attempts` failed attempts. The wait starts at `first_ms`
 * and doubles with each attempt. `jitter`, which should differ from one failure to the next, adds
 * up to a quarter. */
uint64_t sn_backoff(uint64_t first_ms, uint64_t attempts, uint8_t jitter);

#endif
