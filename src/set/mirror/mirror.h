/* Mirrored filters: each handle keeps the filter's bits in its own memory, and Redis only puts the
 * adds in order, in a log. state.h explains the protocol. */
#ifndef SEEN_SET_MIRROR_MIRROR_H
#define SEEN_SET_MIRROR_MIRROR_H

#include "set/stored/stored.h"

/* Opens a filter whose root says that it is mirrored. It takes over `stored`, even on failure. If
 * it sets `*set`, the caller closes that even after a failure. */
seen_status sn_mirror_open(sn_stored *stored, const seen_options *options, sn_set **set);

/* If `info` is the plan of a mirrored filter, adds the size of its log. */
void sn_mirror_plan(seen_info *info);

#endif
