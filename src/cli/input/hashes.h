/* Finds infohashes and magnet links in text as people write it: in quotes, with comments, and under
 * a header. The library itself parses only the bare hash or link. */
#ifndef SEEN_CLI_INPUT_HASHES_H
#define SEEN_CLI_INPUT_HASHES_H

#include "input/text.h"

enum {
    RAW_INFOHASH_SIZE = 20
};

#define TWO_TORRENTS "the line has two torrents; give each a line of its own"

/* Whether all of `text` is a hash or a link, in any spelling that the library knows. */
bool is_infohash(seen_item text);

/* Whether `text` is a hash, or has a run of letters and digits that could be a damaged hash. */
bool holds_hash(seen_item text);

/* Returns `text` without the blanks, quotes and comment around it. A link keeps the characters that
 * may belong to its name, such as the last quote of `&dn=Single 12"`. */
seen_item hash_trimmed(seen_item text);

/* Whether `text` reads like the header of a list of hashes, such as "Magnet link". */
bool names_hashes(seen_item text);

/* The library accepts two kinds of key that are mistakes in a line of text: any 20 characters,
 * which it takes for a raw hash, and a link with a second torrent after it. This returns the reason
 * to reject such a key, and NULL for any other key. */
const char *hidden_fault(seen_item key);

#endif
