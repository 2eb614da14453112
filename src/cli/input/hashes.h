/* Lists of infohashes as people keep them: with blank lines, quotes, comments and a header. */
#ifndef SEEN_CLI_INPUT_HASHES_H
#define SEEN_CLI_INPUT_HASHES_H

#include "input/batch.h"

enum {
    RAW_INFOHASH_SIZE = 20
};

/* `text` without the spaces, quotes and comment around it. */
seen_item hash_trimmed(seen_item text);

/* Whether there is a run of letters and digits that could be a hash, even a damaged one. */
bool holds_hash(seen_item text);

/* Whether this reads like the header of a list of hashes. */
bool names_hashes(seen_item text);

/* Cuts the rows from `first` on down to their hash or link, and drops those that have none to give.
 * `in_body` is false until the file's first item. */
void tidy_hash_list(batch *lines, size_t first, bool *in_body);

/* The library takes any 20 bytes for a raw infohash, and a line of 20 characters is none. This
 * empties such keys from `first` on, so that they are refused. */
void spoil_raw_infohashes(batch *lines, size_t first);

/* Answers SEEN_INVALID for the bad lines that the library did not get to see. */
void find_invalid_infohashes(batch *lines);

#endif
