/* Makes a mirror the store of a Bloom filter. */
#ifndef SEEN_SET_MIRROR_STORE_H
#define SEEN_SET_MIRROR_STORE_H

#include "set/mirror/state.h"

/* Puts a mirror in front of the filter's store, which must support a log. This loads nothing. If
 * the filter has no log yet, a writable mirror begins it. */
seen_status sn_mirror_attach(sn_bloom *filter, bool writable);
/* Returns the filter's mirror, or NULL if it has none or `filter` is NULL. */
sn_mirror *sn_mirror_behind(sn_bloom *filter);

#endif
