#include "core/copies.h"

#include <string.h>

size_t sn_find_copies(const sn_hash *hashes, size_t count, uint16_t *firsts) {
    uint16_t seats[2 * SN_MAX_COPIES_BATCH]; /* one more than an index */
    size_t size = 2;
    while (size < 4 * count && size < (size_t)2 * SN_MAX_COPIES_BATCH) {
        size *= 2;
    }
    memset(seats, 0, size * sizeof *seats);
    size_t copies = 0;
    for (size_t i = 0; i < count; i++) {
        size_t at = hashes[i].bits & (size - 1);
        while (seats[at] != 0 && memcmp(&hashes[seats[at] - 1], &hashes[i], sizeof *hashes) != 0) {
            at = (at + 1) & (size - 1);
        }
        copies += seats[at] != 0;
        seats[at] = seats[at] != 0 ? seats[at] : (uint16_t)(i + 1);
        firsts[i] = seats[at] - 1;
    }
    return copies;
}
