/* Decodes the entries and the bodies of release 1.1, which docs/format.md draws. */
#include "queue/migration/old_row.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"

enum {
    TOKEN_AT = 0,
    ATTEMPTS_AT = 8,
    SIGHTINGS_AT = 10,
    ENTRY_HEAD = 14,
    SIGHTING_HEAD = 3,
    BODY_HEAD = 6,
    MOST_SIGHTINGS = 4
};

/* An entry that is being built, and the room for its next body. */
typedef struct conversion {
    sn_entry entry;
    uint8_t *room;
} conversion;

static void keep(conversion *self, sn_sighting_mark mark, seen_item item, seen_item payload) {
    seen_item body = sn_body_encode(item, payload, self->room);
    self->room += body.size;
    self->entry.kept[self->entry.kept_count++] = (sn_sighting){mark, body};
}

static bool convert_body(conversion *self, sn_sighting_mark mark, const uint8_t *body,
                         size_t size) {
    if (size < BODY_HEAD) {
        return false;
    }
    size_t payload_size = sn_get(body, 2);
    size_t item_at = sn_get(body + 2, 2);
    size_t item_size = sn_get(body + 4, 2);
    if (BODY_HEAD + sn_max(payload_size, item_at + item_size) > size) {
        return false;
    }
    const uint8_t *text = body + BODY_HEAD;
    keep(self, mark, (seen_item){text + item_at, item_size}, (seen_item){text, payload_size});
    return true;
}

/* Release 1.1 had the same numbers for the marks of a sighting. */
static bool convert_entry(conversion *self, const uint8_t *bytes, size_t size) {
    _Static_assert((int)MOST_SIGHTINGS <= (int)SN_KEPT_SIGHTINGS, "every payload is kept");
    if (size <= ENTRY_HEAD) {
        return false;
    }
    self->entry.token = self->entry.state == SN_RUNNING ? sn_get(bytes + TOKEN_AT, 8) : 0;
    self->entry.attempts = (uint16_t)sn_get(bytes + ATTEMPTS_AT, 2);
    self->entry.sightings = (uint32_t)sn_get(bytes + SIGHTINGS_AT, 4);
    size_t at = ENTRY_HEAD;
    while (size - at >= SIGHTING_HEAD && self->entry.kept_count < MOST_SIGHTINGS) {
        uint8_t mark = bytes[at];
        size_t body_size = sn_get(bytes + at + 1, 2);
        at += SIGHTING_HEAD;
        if (mark > SN_BEING_TRIED || body_size > size - at ||
            !convert_body(self, (sn_sighting_mark)mark, bytes + at, body_size)) {
            return false;
        }
        at += body_size;
    }
    return at == size;
}

/* Release 1.1 did not store when an entry was last heard, nor the attempts of one that was given
 * up. Those become the time since when it has been due, and one. */
static bool convert(conversion *self, const sn_old_row *old, uint64_t now) {
    sn_entry *entry = &self->entry;
    *entry = (sn_entry){.sightings = 1, .time = old->time, .heard = sn_min(old->time, now)};
    switch (old->kind) {
    case SN_OLD_DUE:
        sn_entry_make_due(entry, old->time, now);
        return convert_entry(self, old->bytes.data, old->bytes.size);
    case SN_OLD_RUNNING:
        entry->state = SN_RUNNING;
        return convert_entry(self, old->bytes.data, old->bytes.size);
    case SN_OLD_PARKED:
        entry->state = SN_UNRECORDED;
        keep(self, SN_UNTRIED, old->bytes, old->bytes);
        return true;
    case SN_OLD_GIVEN_UP:
        entry->state = SN_GIVEN_UP;
        entry->attempts = 1;
        return convert_body(self, SN_TRIED, old->bytes.data, old->bytes.size);
    default:
        return false;
    }
}

static seen_status append_entry(sn_rows *rows, sn_hash hash, const sn_entry *entry, uint64_t now) {
    size_t size = sn_entry_size(entry);
    uint8_t *bytes = malloc(size);
    if (bytes == NULL) {
        return sn_out_of_memory();
    }
    sn_entry_encode(entry, bytes);
    seen_status status = sn_rows_append(rows, hash, (seen_item){bytes, size});
    free(bytes);
    if (status == SEEN_OK) {
        (void)sn_rows_publish(rows, rows->count - 1, now, 0);
    }
    return status;
}

/* In damaged bytes an item may overlap its payload in part, so a body can grow to twice its size.
 */
seen_status sn_append_old_row(sn_rows *rows, const sn_old_row *old, uint64_t now) {
    uint8_t *bodies = malloc(2 * old->bytes.size + (size_t)MOST_SIGHTINGS * SN_BODY_HEAD);
    if (bodies == NULL) {
        return sn_out_of_memory();
    }
    conversion self = {.room = bodies};
    seen_status status = convert(&self, old, now) && old->time < UINT64_C(1) << 53
                             ? append_entry(rows, old->hash, &self.entry, now)
                             : sn_rows_append(rows, old->hash, (seen_item){0});
    free(bodies);
    return status;
}
