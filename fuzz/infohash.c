/* The vector decoder agrees with a plain one, and a hash is the same key inside a magnet link. */
#include "fuzz.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/infohash.h"

static bool decode_plainly(const uint8_t *text, size_t size, uint8_t *infohash) {
    if (size != 40 && size != 64) {
        return false;
    }
    for (size_t i = 0; i < size; i++) {
        if (!isxdigit(text[i])) {
            return false;
        }
    }
    for (size_t i = 0; i < SN_INFOHASH_SIZE; i++) {
        char pair[] = {(char)text[2 * i], (char)text[2 * i + 1], '\0'};
        infohash[i] = (uint8_t)strtoul(pair, NULL, 16);
    }
    return true;
}

static void check_as_magnet(const uint8_t *hash, size_t size, const uint8_t *expected) {
    char link[128];
    uint8_t infohash[SN_INFOHASH_SIZE];
    int length = snprintf(link, sizeof link, "magnet:?dn=x&amp;xt=urn%%3A%s%.*s&tr=y",
                          size == 64 ? "btmh:1220" : "btih:", (int)size, (const char *)hash);
    const char *reason = sn_infohash_parse(link, (size_t)length, infohash);
    assert(reason == NULL && memcmp(infohash, expected, sizeof infohash) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint8_t infohash[SN_INFOHASH_SIZE];
    uint8_t expected[SN_INFOHASH_SIZE];
    const char *reason = sn_infohash_parse((const char *)data, size, infohash);
    bool bare = (size == 32 || size == 40 || size == 64) && memchr(data, ':', size) == NULL &&
                memchr(data, '%', size) == NULL;
    if (decode_plainly(data, size, expected)) {
        assert(reason == NULL && memcmp(infohash, expected, sizeof infohash) == 0);
    } else if (bare && size != 32) {
        assert(reason != NULL);
    }
    if (bare && reason == NULL) {
        check_as_magnet(data, size, infohash);
    }
    return 0;
}
