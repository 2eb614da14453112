/* A mirror's table of operations as a store. */
#ifndef SEEN_SET_MIRROR_STORE_H
#define SEEN_SET_MIRROR_STORE_H

#include "set/mirror/state.h"

/* Puts a mirror in front of the filter's store, which must have a log. */
seen_status sn_mirror_attach(sn_bloom *filter, bool writable);
/* NULL if the filter, which may be NULL too, has none. */
sn_mirror *sn_mirror_behind(sn_bloom *filter);

#endif
