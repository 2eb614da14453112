/* Reduces any spelling of a torrent's infohash to the same 20 bytes. */
#ifndef SEEN_CORE_INFOHASH_H
#define SEEN_CORE_INFOHASH_H

#include <stddef.h>
#include <stdint.h>

enum {
    SN_INFOHASH_SIZE = 20
};

/* Parses `text` into `infohash` and returns NULL, or returns a constant string that says why `text`
 * is not an infohash. It does not accept the 20 raw bytes themselves. */
const char *sn_infohash_parse(const char *text, size_t size, uint8_t infohash[SN_INFOHASH_SIZE]);

#endif
