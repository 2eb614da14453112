/* Encodes, decodes and changes an entry of a queue; entry.h describes it. */
#include "queue/entry.h"

#include <math.h>

#include "core/bytes.h"
#include "core/format.h"

enum {
    /* The offsets of an entry's fields. Its reason and its sightings follow them. */
    STATE_AT = 0,
    DEATHS_AT = 1, /* with FORCED and AGAIN added to them */
    ATTEMPTS_AT = 2,
    SIGHTINGS_AT = 4,
    PRIORITY_AT = 8,
    TIME_AT = 12,
    HEARD_AT = 20,
    TOKEN_AT = 28,
    REASON_SIZE_AT = 36,
    ENTRY_HEAD = 37,

    FORCED = 128,
    AGAIN = 64,
    SIGHTING_HEAD = 4,    /* its mark, and its body's size */
    KEPT_BYTES = 1 << 19, /* older bodies stay only while all the bodies fit in this */
    /* Most deaths are a deploy or a lost host, and running every task of such a worker alone would
     * stall its successor for hours. So the first death is taken to be one of those. */
    DEATHS_OF_A_SUSPECT = 2,
    HOUR_MS = 3600000
};

/* ---- Bytes ---- */

static uint8_t *append(uint8_t *to, seen_item bytes) {
    return bytes.size > 0 ? mempcpy(to, bytes.data, bytes.size) : to;
}

/* The head says whether the item follows the payload or is part of it, where it starts, and its
 * size. */
seen_item sn_body_encode(seen_item item, seen_item payload, uint8_t *bytes) {
    uint8_t *text = bytes + SN_BODY_HEAD;
    uint8_t *end = append(text, payload);
    const uint8_t *found = item.size > 0 ? memmem(text, payload.size, item.data, item.size) : NULL;
    bool follows = item.size > 0 && found == NULL;
    size_t start = found != NULL ? (size_t)(found - text) : 0;
    if (follows) {
        start = payload.size;
        end = append(end, item);
    }
    bytes[0] = follows;
    sn_put(bytes + 1, 3, start);
    sn_put(bytes + 4, 3, item.size);
    return (seen_item){bytes, (size_t)(end - bytes)};
}

bool sn_body_decode(seen_item body, seen_item *item, seen_item *payload) {
    const uint8_t *bytes = body.data;
    if (body.size < SN_BODY_HEAD) {
        return false;
    }
    size_t size = body.size - SN_BODY_HEAD;
    uint64_t item_at = sn_get(bytes + 1, 3);
    *payload = (seen_item){bytes + SN_BODY_HEAD, bytes[0] != 0 ? item_at : size};
    *item = (seen_item){bytes + SN_BODY_HEAD + sn_min(item_at, size), sn_get(bytes + 4, 3)};
    return item_at + item->size <= size && sn_max(payload->size, item->size) <= SEEN_MAX_PAYLOAD;
}

size_t sn_entry_size(const sn_entry *entry) {
    size_t size = ENTRY_HEAD + entry->reason.size;
    for (size_t i = 0; i < entry->kept_count; i++) {
        size += SIGHTING_HEAD + entry->kept[i].body.size;
    }
    return size;
}

/* Times are stored as doubles, which are the only large numbers that Redis's Lua has. */
void sn_entry_encode(const sn_entry *entry, uint8_t *bytes) {
    bytes[STATE_AT] = (uint8_t)entry->state;
    bytes[DEATHS_AT] = entry->deaths + (entry->forced ? FORCED : 0) + (entry->again ? AGAIN : 0);
    sn_put(bytes + ATTEMPTS_AT, 2, entry->attempts);
    sn_put(bytes + SIGHTINGS_AT, 4, entry->sightings);
    sn_put(bytes + PRIORITY_AT, 4, (uint32_t)entry->priority);
    sn_put(bytes + TIME_AT, 8, sn_bits_of_double((double)entry->time));
    sn_put(bytes + HEARD_AT, 8, sn_bits_of_double((double)entry->heard));
    sn_put(bytes + TOKEN_AT, 8, entry->token);
    bytes[REASON_SIZE_AT] = (uint8_t)entry->reason.size;
    uint8_t *at = append(bytes + ENTRY_HEAD, entry->reason);
    for (size_t i = 0; i < entry->kept_count; i++) {
        at[0] = (uint8_t)entry->kept[i].mark;
        sn_put(at + 1, 3, entry->kept[i].body.size);
        at = append(at + SIGHTING_HEAD, entry->kept[i].body);
    }
}

static bool decode_time(const uint8_t *bytes, uint64_t *time) {
    double value = sn_double_of_bits(sn_get(bytes, 8));
    bool is_sound = value >= 0 && value < 0x1p53;
    *time = is_sound ? (uint64_t)value : 0;
    return is_sound;
}

static bool decode_sightings(const uint8_t *at, size_t size, sn_entry *entry) {
    while (size >= SIGHTING_HEAD && entry->kept_count < SN_KEPT_SIGHTINGS) {
        seen_item body = {at + SIGHTING_HEAD, sn_get(at + 1, 3)};
        if (at[0] > SN_BEING_TRIED || body.size > size - SIGHTING_HEAD ||
            !sn_body_decode(body, &(seen_item){0}, &(seen_item){0})) {
            return false;
        }
        entry->kept[entry->kept_count++] = (sn_sighting){(sn_sighting_mark)at[0], body};
        at += SIGHTING_HEAD + body.size;
        size -= SIGHTING_HEAD + body.size;
    }
    return size == 0 && entry->kept_count > 0;
}

bool sn_entry_decode(seen_item stored, sn_entry *entry) {
    const uint8_t *bytes = stored.data;
    if (stored.size < ENTRY_HEAD || bytes[STATE_AT] >= SN_ENTRY_STATES) {
        return false;
    }
    *entry = (sn_entry){.state = (sn_entry_state)bytes[STATE_AT],
                        .deaths = bytes[DEATHS_AT] % AGAIN,
                        .again = (bytes[DEATHS_AT] & AGAIN) != 0,
                        .forced = bytes[DEATHS_AT] >= FORCED,
                        .attempts = (uint16_t)sn_get(bytes + ATTEMPTS_AT, 2),
                        .sightings = (uint32_t)sn_get(bytes + SIGHTINGS_AT, 4),
                        .priority = (int32_t)sn_get(bytes + PRIORITY_AT, 4),
                        .token = sn_get(bytes + TOKEN_AT, 8),
                        .reason = {bytes + ENTRY_HEAD, bytes[REASON_SIZE_AT]}};
    size_t rest_at = ENTRY_HEAD + entry->reason.size;
    return decode_time(bytes + TIME_AT, &entry->time) &&
           decode_time(bytes + HEARD_AT, &entry->heard) && entry->sightings > 0 &&
           rest_at <= stored.size &&
           decode_sightings(bytes + rest_at, stored.size - rest_at, entry);
}

/* ---- Rules ---- */

sn_entry sn_entry_new(seen_item body, uint64_t now) {
    return (sn_entry){
        .sightings = 1, .time = now, .heard = now, .kept_count = 1, .kept = {{SN_UNTRIED, body}}};
}

void sn_entry_add_sighting(sn_entry *entry, seen_item body, uint64_t now) {
    sn_sighting kept[SN_KEPT_SIGHTINGS] = {{SN_UNTRIED, body}};
    size_t count = 1;
    size_t size = body.size;
    for (const sn_sighting *old = entry->kept; old < entry->kept + entry->kept_count; old++) {
        if (old->body.size == body.size && memcmp(old->body.data, body.data, body.size) == 0) {
            kept[0].mark = old->mark;
            continue;
        }
        size += old->body.size;
        if (count < SN_KEPT_SIGHTINGS && size <= KEPT_BYTES) {
            kept[count++] = *old;
        }
    }
    memcpy(entry->kept, kept, sizeof kept);
    entry->kept_count = count;
    entry->heard = entry->again ? entry->heard : now;
    entry->sightings += entry->sightings < UINT32_MAX;
}

void sn_entry_make_due(sn_entry *entry, uint64_t time, uint64_t now) {
    entry->time = time;
    if (entry->deaths >= DEATHS_OF_A_SUSPECT) {
        entry->state = SN_SUSPECTED;
    } else {
        entry->state = time <= now ? SN_WAITING : SN_DELAYED;
    }
}

/* Gives the newest sighting that is marked `from` the mark `to`. */
static void change_mark(sn_entry *entry, sn_sighting_mark from, sn_sighting_mark to) {
    for (size_t i = 0; i < entry->kept_count; i++) {
        if (entry->kept[i].mark == from) {
            entry->kept[i].mark = to;
            return;
        }
    }
}

void sn_entry_start(sn_entry *entry, uint64_t token, uint64_t lease_end) {
    entry->state = SN_RUNNING;
    entry->token = token;
    entry->time = lease_end;
    entry->attempts++;
    change_mark(entry, SN_UNTRIED, SN_BEING_TRIED);
}

void sn_entry_start_afresh(sn_entry *entry, uint64_t now) {
    change_mark(entry, SN_BEING_TRIED, SN_TRIED);
    uint64_t due = sn_max(entry->heard, now);
    entry->again = false;
    entry->deaths = 0;
    entry->attempts = 0;
    entry->heard = sn_min(entry->heard, now);
    sn_entry_make_due(entry, due, now);
}

void sn_entry_put_back(sn_entry *entry, uint64_t time, uint64_t now) {
    change_mark(entry, SN_BEING_TRIED, SN_UNTRIED);
    entry->token = 0;
    entry->again = false;
    entry->heard = sn_min(entry->heard, now);
    entry->attempts -= entry->attempts > 0;
    sn_entry_make_due(entry, time, now);
}

/* The back-off doubles with each attempt. It gains up to a quarter by two bytes of the token, of
 * which one differs between the tasks of a take, and the other between takes. */
static double backoff_ms(const sn_entry *entry, const seen_terms *terms) {
    uint8_t chance = (uint8_t)(entry->token * 37 + (entry->token >> 24) * 101);
    double doubled = ldexp((double)terms->backoff_ms, entry->attempts - 1);
    return fmin(doubled, (double)SN_MAX_DURATION_MS) * (1 + chance / 1024.0);
}

void sn_entry_fail(sn_entry *entry, const seen_terms *terms, seen_item reason, uint64_t at,
                   uint64_t now) {
    entry->reason = reason;
    if (entry->again) {
        sn_entry_start_afresh(entry, now);
        return;
    }
    change_mark(entry, SN_BEING_TRIED, SN_TRIED);
    if ((terms->flags & SEEN_GIVE_UP) || entry->attempts >= terms->attempts) {
        entry->state = SN_GIVEN_UP;
        entry->time = at;
        return;
    }
    double wait_ms = terms->delay_ms > 0 ? (double)terms->delay_ms : backoff_ms(entry, terms);
    sn_entry_make_due(entry, at + (uint64_t)(1000 * wait_ms), now);
}

bool sn_entry_expire(sn_entry *entry, const seen_terms *terms, uint64_t now) {
    static const char text[] = "its worker died, or its lease ran out";
    seen_item reason = {text, sizeof text - 1};
    bool counts = entry->deaths >= DEATHS_OF_A_SUSPECT;
    if (counts) {
        sn_entry_fail(entry, terms, reason, entry->time, now);
        entry->token = 0;
    } else {
        entry->deaths++;
        entry->reason = reason;
        sn_entry_put_back(entry, entry->time, now);
    }
    return counts;
}

/* Under SEEN_HOTTEST the rank is minus the entry's *heat*: the time in milliseconds when it was
 * last heard, plus an hour for each doubling of its sightings and for each step of priority. */
int64_t sn_entry_rank(const sn_entry *entry, seen_order order) {
    if (order != SEEN_HOTTEST) {
        return -(int64_t)entry->priority;
    }
    double doublings = log2(entry->sightings) + entry->priority;
    return -(int64_t)(entry->heard / 1000) - (int64_t)floor(HOUR_MS * doublings + 0.5);
}

uint32_t sn_entry_public_state(const sn_entry *entry, uint64_t now) {
    if (entry->state >= SN_GIVEN_UP) {
        return entry->state == SN_GIVEN_UP ? SEEN_GIVEN_UP : SEEN_UNRECORDED;
    }
    if (entry->state == SN_WAITING || entry->time <= now) {
        return SEEN_WAITING;
    }
    return entry->state == SN_RUNNING ? SEEN_RUNNING : SEEN_DELAYED;
}

seen_item sn_reason_of(const seen_terms *terms) {
    const char *text = terms->reason != NULL ? terms->reason : "";
    size_t size = strnlen(text, SN_MAX_REASON);
    while (size > SN_MAX_REASON - 3 && ((uint8_t)text[size] & 0xC0) == 0x80) {
        size--;
    }
    return (seen_item){text, size};
}
