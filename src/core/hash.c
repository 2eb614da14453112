#include "core/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/infohash.h"

#if XXH_VERSION_NUMBER < 800
#error "XXH3's output is stable only from xxHash 0.8"
#endif

static sn_hash split(XXH128_hash_t hash) {
    return (sn_hash){.place = hash.high64, .bits = hash.low64};
}

static bool hash_infohash(const seen_item *item, sn_hash *hash) {
    uint8_t parsed[SN_INFOHASH_SIZE];
    const void *key = item->data;
    if (item->size != SN_INFOHASH_SIZE) {
        if (sn_infohash_parse(item->data, item->size, parsed) != NULL) {
            return false;
        }
        key = parsed;
    }
    *hash = split(XXH3_128bits(key, SN_INFOHASH_SIZE));
    return true;
}

size_t sn_hash_items(seen_type type, const seen_item *items, size_t count, sn_hash *hashes,
                     uint32_t *origins, seen_answer *answers) {
    size_t valid = 0;
    for (size_t i = 0; i < count; i++) {
        bool ok = items[i].data != NULL || (items[i].size == 0 && type == SEEN_TYPE_TEXT);
        if (ok && type == SEEN_TYPE_INFOHASH) {
            ok = hash_infohash(&items[i], &hashes[valid]);
        } else if (ok) {
            hashes[valid] = split(XXH3_128bits(items[i].data ? items[i].data : "", items[i].size));
        }
        answers[i] = ok ? SEEN_SKIPPED : SEEN_INVALID;
        origins[valid] = (uint32_t)i;
        valid += ok;
    }
    return valid;
}

uint64_t sn_checksum(const void *data, size_t size) {
    return data == NULL ? 0 : XXH3_64bits(data, size);
}
