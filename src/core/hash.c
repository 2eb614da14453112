#include "core/hash.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/infohash.h"

#if XXH_VERSION_NUMBER < 800
#error "XXH3's output is stable only from xxHash 0.8"
#endif

static sn_hash split(XXH128_hash_t hash) {
    return (sn_hash){.place = hash.high64, .bits = hash.low64};
}

static bool read_infohash(const seen_item *item, uint8_t key[SN_INFOHASH_SIZE]) {
    if (item->data != NULL && item->size == SN_INFOHASH_SIZE) {
        memcpy(key, item->data, SN_INFOHASH_SIZE);
        return true;
    }
    return item->data != NULL && sn_infohash_parse(item->data, item->size, key) == NULL;
}

/* Parses a run of items and then hashes it: reading bytes just written would stall on each. */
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
            hashes[valid++] = split(XXH3_128bits(keys[key], SN_INFOHASH_SIZE));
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
            hashes[valid++] = split(XXH3_128bits(data, items[i].size));
        }
    }
    return valid;
}

uint64_t sn_checksum(const void *data, size_t size) {
    return data == NULL ? 0 : XXH3_64bits(data, size);
}
