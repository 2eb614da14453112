/* A set in front of an older one, whose items count as seen. */
#ifndef SEEN_SET_FALLBACK_FALLBACK_H
#define SEEN_SET_FALLBACK_FALLBACK_H

#include "set/set.h"

/* Puts the pair in the place of `*set`, which it then owns. `older` is only read, and must outlive
 * it. With `promotes`, what `older` knows is added to the other as it is met. */
seen_status sn_fall_back(sn_set **set, sn_set *older, bool promotes);

#endif
