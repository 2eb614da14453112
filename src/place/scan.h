/* Walks that block no server: over the keys of every master, and over the members of one key.
 * Either may come twice. */
#ifndef SEEN_PLACE_SCAN_H
#define SEEN_PLACE_SCAN_H

#include "place/place.h"

/* Gets one page, all strings. */
typedef seen_status sn_page_fn(void *context, const sn_reply *strings, size_t count);

/* `readable` is a prefix, with no hash tag, of keys that the user should be allowed to read. */
seen_status sn_scan_keys(sn_place *place, const char *pattern, const char *readable,
                         sn_page_fn *each_page, void *context);

/* Of a hash, set or sorted set. */
seen_status sn_scan_members(const sn_location *key, seen_page_fn each_page, void *context);

#endif
