/* Hashes items with XXH3-128. An infohash is hashed as its 20 bytes, so that every spelling of a
 * torrent gives the same hash. The hashes decide where bits are stored, so they must
 * never change. */
#include "core/hash.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/infohash.h"

#if XXH_VERSION_NUMBER < 800
#error "XXH3's output is stable only from xxHash 0.8"
#endif

static sn_hash from_xxh(XXH128_hash_t hash) {
    return (sn_hash){.place = hash.high64, .bits = hash.low64};
}

/* An item of exactly 20 bytes is the infohash itself. Any other item is a spelling to parse. */
static bool read_infohash(const seen_item *item, uint8_t key[SN_INFOHASH_SIZE]) {
    if (item->data != NULL && item->size == SN_INFOHASH_SIZE) {
        memcpy(key, item->data, SN_INFOHASH_SIZE);
        return true;
    }
    return item->data != NULL && sn_infohash_parse(item->data, item->size, key) == NULL;
}

/* Parses up to RUN items, and only then hashes them. Hashing each key straight after parsing it
 * would stall, since the CPU would have to load bytes that it has only just stored in smaller
 * pieces. */
__attribute__((flatten)) static size_t hash_infohashes(const seen_item *items, size_t count,
                                                       sn_hash *hashes, seen_answer *answers) {
    enum {
        RUN = 64
    };
    size_t valid = 0;
    for (size_t i = 0; i < count;) {
        uint8_t keys[RUN][SN_INFOHASH_SIZE];
        size_t parsed = 0;
        for (; i < count && parsed < RUN; i++) {
            bool ok = read_infohash(&items[i], keys[parsed]);
            answers[i] = ok ? SEEN_SKIPPED : SEEN_INVALID;
            parsed += ok;
        }
        for (size_t key = 0; key < parsed; key++) {
            hashes[valid++] = from_xxh(XXH3_128bits(keys[key], SN_INFOHASH_SIZE));
        }
    }
    return valid;
}

size_t sn_hash_items(seen_type type, const seen_item *items, size_t count, sn_hash *hashes,
                     seen_answer *answers) {
    if (type == SEEN_TYPE_INFOHASH) {
        return hash_infohashes(items, count, hashes, answers);
    }
    size_t valid = 0;
    for (size_t i = 0; i < count; i++) {
        const void *data = items[i].size == 0 ? "" : items[i].data;
        answers[i] = data != NULL ? SEEN_SKIPPED : SEEN_INVALID;
        if (data != NULL) {
            hashes[valid++] = from_xxh(XXH3_128bits(data, items[i].size));
        }
    }
    return valid;
}

uint64_t sn_checksum(const void *data, size_t size) {
    return data == NULL ? 0 : XXH3_64bits(data, size);
}

/* It uses a hash table with linear probing, which is at most half full. */
size_t sn_find_duplicates(const sn_hash *hashes, size_t count, uint16_t *firsts) {
    uint16_t slots[2 * SN_MAX_DUPLICATES_BATCH]; /* an index into `hashes` plus 1, or 0 if empty */
    size_t size = 2;
    while (size < 4 * count && size < (size_t)2 * SN_MAX_DUPLICATES_BATCH) {
        size *= 2;
    }
    memset(slots, 0, size * sizeof *slots);
    size_t duplicates = 0;
    for (size_t i = 0; i < count; i++) {
        size_t at = hashes[i].bits & (size - 1);
        while (slots[at] != 0 && memcmp(&hashes[slots[at] - 1], &hashes[i], sizeof *hashes) != 0) {
            at = (at + 1) & (size - 1);
        }
        duplicates += slots[at] != 0;
        slots[at] = slots[at] != 0 ? slots[at] : (uint16_t)(i + 1);
        firsts[i] = slots[at] - 1;
    }
    return duplicates;
}
