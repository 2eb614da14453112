/* Every spelling of a torrent, reduced to its 20 bytes. */
#ifndef SEEN_CORE_INFOHASH_H
#define SEEN_CORE_INFOHASH_H

#include <stddef.h>
#include <stdint.h>

enum {
    SN_INFOHASH_SIZE = 20
};

/* Returns NULL, or a static reason why `text` is no infohash. Raw bytes are not a spelling. */
const char *sn_infohash_parse(const char *text, size_t size, uint8_t infohash[SN_INFOHASH_SIZE]);

#endif
