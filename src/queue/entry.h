/* An entry's bytes, which are the same in every store. docs/format.md draws them. scripts.c has
 * these rules again, in Lua. */
#ifndef SEEN_QUEUE_ENTRY_H
#define SEEN_QUEUE_ENTRY_H

#include <stdbool.h>

#include "seen.h"

/* An entry is a head and then its sightings, newest first. Each of those is a state, a size and a
 * body: a payload and its item, which is stored only if it is no part of the payload. */
enum {
    SN_TOKEN_AT = 0,
    SN_ATTEMPTS_AT = 8,
    SN_SIGHTINGS_AT = 10,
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

/* Returns its size. */
size_t sn_sighting_encode(seen_item item, seen_item payload, uint8_t bytes[SN_MAX_SIGHTING]);
bool sn_body_decode(seen_item body, seen_item *item, seen_item *payload);

/* False if the bytes are no entry. */
bool sn_entry_load(sn_entry_bytes *entry, const void *bytes, size_t size);
/* Counts a sighting, and makes it the newest. An entry of size 0 is a new one. */
void sn_entry_sight(sn_entry_bytes *entry, seen_item sighting);
/* Starts an attempt, and returns the body that it gets. */
seen_item sn_entry_start(sn_entry_bytes *entry, uint64_t token);
/* Ends the attempt. One that is not `counted` leaves no trace. */
void sn_entry_stop(sn_entry_bytes *entry, bool counted);
seen_item sn_entry_newest(const sn_entry_bytes *entry);

/* In microseconds. `chance` is any number that differs from one failure to the next. */
uint64_t sn_backoff(uint64_t first_ms, uint64_t attempts, uint8_t chance);

#endif
