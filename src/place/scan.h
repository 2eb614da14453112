/* Lists what is in a place, a page at a time, so that no server is blocked for long. As with
 * Redis's SCAN, a key or a member may be listed twice. */
#ifndef SEEN_PLACE_SCAN_H
#define SEEN_PLACE_SCAN_H

#include "place/place.h"

/* Gets one page of `count` replies, which are all strings. A failure ends the scan. */
typedef seen_status sn_page_fn(void *context, const sn_reply *strings, size_t count);

/* Lists the keys that match `pattern`, on every master. `readable` is a prefix, with no hash tag,
 * of keys that the user is allowed to read; sn_client_every_master may need it. */
seen_status sn_scan_keys(sn_place *place, const char *pattern, const char *readable,
                         sn_page_fn *each_page, void *context);

/* Lists the members of the set or sorted set at `key`, or the fields of the hash there. */
seen_status sn_scan_members(const sn_location *key, seen_page_fn each_page, void *context);

/* Lists the names of the place's filters, each once and in order. A NUL follows each name. */
seen_status sn_list_names(sn_place *place, seen_page_fn each_page, void *context);

#endif
