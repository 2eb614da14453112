/* Infohashes and links as people write them: in quotes, with comments, under a header. */
#ifndef SEEN_CLI_INPUT_KEYS_HASHES_H
#define SEEN_CLI_INPUT_KEYS_HASHES_H

#include <stdbool.h>

#include "seen.h"

enum {
    RAW_INFOHASH_SIZE = 20
};

bool is_infohash(seen_item text);

/* `text` without the spaces, quotes and comment around it. A link keeps what may be its name's. */
seen_item hash_trimmed(seen_item text);

/* Whether there is a hash, or a run of letters and digits that could be a damaged one. */
bool holds_hash(seen_item text);

/* Whether this reads like the header of a list of hashes. */
bool names_hashes(seen_item text);

/* Why a key that the library would take is no infohash after all; else NULL. */
const char *hidden_fault(seen_item key);

#define TWO_TORRENTS "the line has two torrents; give each a line of its own"

#endif
