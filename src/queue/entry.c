/* Encodes and changes the bytes of a queue's entry; entry.h describes them. */
#include "queue/entry.h"

#include <math.h>

#include "core/bytes.h"
#include "core/format.h"

/* The state of a sighting. These numbers are stored. */
enum {
    UNTRIED,
    TRIED,
    BEING_TRIED /* the running task is the first to have this body */
};

size_t sn_sighting_encode(seen_item item, seen_item payload, uint8_t bytes[SN_MAX_SIGHTING]) {
    uint8_t *text = bytes + SN_SIGHTING_HEAD + SN_BODY_HEAD;
    size_t size = payload.size;
    memcpy(text, size > 0 ? payload.data : "", size);
    const uint8_t *found = item.size > 0 ? memmem(text, size, item.data, item.size) : text;
    if (found == NULL) {
        found = memcpy(text + size, item.data, item.size);
        size += item.size;
    }
    bytes[0] = UNTRIED;
    sn_put(bytes + 1, 2, SN_BODY_HEAD + size);
    sn_put(bytes + 3, 2, payload.size);
    sn_put(bytes + 5, 2, (uint64_t)(found - text));
    sn_put(bytes + 7, 2, item.size);
    return SN_SIGHTING_HEAD + SN_BODY_HEAD + size;
}

bool sn_body_decode(seen_item body, seen_item *item, seen_item *payload) {
    const uint8_t *bytes = body.data;
    if (body.size < SN_BODY_HEAD) {
        return false;
    }
    size_t size = body.size - SN_BODY_HEAD;
    size_t item_at = sn_get(bytes + 2, 2);
    *payload = (seen_item){bytes + SN_BODY_HEAD, sn_get(bytes, 2)};
    *item = (seen_item){bytes + SN_BODY_HEAD + sn_min(item_at, size), sn_get(bytes + 4, 2)};
    return payload->size <= size && item_at + item->size <= size;
}

/* The size of the sighting that starts here, including its head. */
static size_t size_at(const uint8_t *sighting) {
    return SN_SIGHTING_HEAD + sn_get(sighting + 1, 2);
}

/* The body of the sighting that starts here. */
static seen_item body_at(const uint8_t *sighting) {
    return (seen_item){sighting + SN_SIGHTING_HEAD, size_at(sighting) - SN_SIGHTING_HEAD};
}

bool sn_entry_load(sn_entry_bytes *entry, const void *bytes, size_t size) {
    size_t at = SN_ENTRY_HEAD;
    for (int i = 0; i < SN_KEPT_SIGHTINGS && at + SN_SIGHTING_HEAD <= size; i++) {
        size_t step = size_at((const uint8_t *)bytes + at);
        at += step <= SN_MAX_SIGHTING ? step : SN_MAX_ENTRY;
    }
    if (at != size || size == SN_ENTRY_HEAD || size > SN_MAX_ENTRY) {
        return false;
    }
    memcpy(entry->bytes, bytes, entry->size = size);
    return true;
}

void sn_entry_add_sighting(sn_entry_bytes *entry, seen_item sighting) {
    uint8_t *bytes = entry->bytes;
    if (entry->size == 0) {
        memset(bytes, 0, entry->size = SN_ENTRY_HEAD);
    }
    sn_put(bytes + SN_SIGHTINGS_AT, 4, sn_min(sn_get(bytes + SN_SIGHTINGS_AT, 4) + 1, UINT32_MAX));
    /* Find the sighting to drop: an equal sighting, or else the oldest if the entry has no room for
     * more. */
    size_t at = SN_ENTRY_HEAD;
    bool same = false;
    for (int i = 1; at < entry->size; i++, at += size_at(bytes + at)) {
        same = size_at(bytes + at) == sighting.size &&
               memcmp(bytes + at + 1, (const uint8_t *)sighting.data + 1, sighting.size - 1) == 0;
        if (same || i == SN_KEPT_SIGHTINGS) {
            break;
        }
    }
    uint8_t state = same ? bytes[at] : UNTRIED;
    entry->size = same ? entry->size : at + sighting.size;
    memmove(bytes + SN_ENTRY_HEAD + sighting.size, bytes + SN_ENTRY_HEAD, at - SN_ENTRY_HEAD);
    memcpy(bytes + SN_ENTRY_HEAD, sighting.data, sighting.size);
    bytes[SN_ENTRY_HEAD] = state;
}

seen_item sn_entry_newest_body(const sn_entry_bytes *entry) {
    return body_at(entry->bytes + SN_ENTRY_HEAD);
}

seen_item sn_entry_start_attempt(sn_entry_bytes *entry, uint64_t token) {
    uint8_t *bytes = entry->bytes;
    sn_put(bytes + SN_TOKEN_AT, 8, token);
    sn_put(bytes + SN_ATTEMPTS_AT, 2, sn_get(bytes + SN_ATTEMPTS_AT, 2) + 1);
    for (size_t at = SN_ENTRY_HEAD; at < entry->size; at += size_at(bytes + at)) {
        if (bytes[at] == UNTRIED) {
            bytes[at] = BEING_TRIED;
            return body_at(bytes + at);
        }
    }
    return sn_entry_newest_body(entry);
}

void sn_entry_end_attempt(sn_entry_bytes *entry, bool counted) {
    uint8_t *bytes = entry->bytes;
    sn_put(bytes + SN_TOKEN_AT, 8, 0);
    sn_put(bytes + SN_ATTEMPTS_AT, 2, sn_get(bytes + SN_ATTEMPTS_AT, 2) - !counted);
    for (size_t at = SN_ENTRY_HEAD; at < entry->size; at += size_at(bytes + at)) {
        if (bytes[at] == BEING_TRIED) {
            bytes[at] = counted ? TRIED : UNTRIED;
        }
    }
}

uint64_t sn_backoff(uint64_t first_ms, uint64_t attempts, uint8_t jitter) {
    double ms = fmin(ldexp((double)first_ms, (int)attempts - 1), (double)SN_MAX_DURATION_MS);
    return (uint64_t)(1000 * ms * (1 + jitter / 1024.0));
}
