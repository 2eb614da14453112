/* Chooses the kind of set for an address, and opens it. */
#ifndef SEEN_SET_OPEN_H
#define SEEN_SET_OPEN_H

#include "set/set.h"

/* Opens the set at `location`, without its fallbacks. `location` must outlive the set. `*set` must
 * be NULL at first, and the caller closes it even after a failure. */
seen_status sn_set_open(const sn_location *location, const seen_options *options, sn_set **set);

#endif
