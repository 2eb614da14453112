/* Random-looking infohashes, the same for every subject. */
#include "driver.h"

#include <math.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    SEED_REPEAT = 100,
    SEED_AGE = 101
};

static uint64_t scramble(uint64_t number, uint64_t seed) {
    return XXH3_64bits_withSeed(&number, sizeof number, seed);
}

bool is_repeat(const stream *source, uint64_t place) {
    return scramble(source->first + place, SEED_REPEAT) % 100 < source->repeat_percent;
}

static uint64_t zipf_item(const stream *source, uint64_t place) {
    double share = ldexp((double)scramble(source->first + place, SEED_AGE), -64);
    /* An age counts new items, so it spans more places the more of those are repeats. */
    uint64_t age = (uint64_t)pow((double)source->known, share);
    uint64_t back = age * 100 / (100 - source->repeat_percent + (source->repeat_percent == 100));
    for (; back <= place; back++) {
        if (!is_repeat(source, place - back)) {
            return source->first + place - back;
        }
    }
    return source->known - 1 - age % source->known;
}

void write_item(const stream *source, uint64_t place, char text[ITEM_SIZE]) {
    uint64_t number = source->first + place;
    if (is_repeat(source, place) && source->zipf) {
        number = zipf_item(source, place);
    } else if (is_repeat(source, place)) {
        number %= source->known; /* in turn, so that no batch holds an item twice */
    }
    for (size_t part = 0; part < ITEM_SIZE / 8; part++) {
        uint64_t bits = scramble(number, part << 32);
        for (size_t digit = 0; digit < 8; digit++, bits >>= 4) {
            text[part * 8 + digit] = "0123456789abcdef"[bits & 15];
        }
    }
}
