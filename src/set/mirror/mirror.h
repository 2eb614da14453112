/* A mirrored filter. */
#ifndef SEEN_SET_MIRROR_MIRROR_H
#define SEEN_SET_MIRROR_MIRROR_H

#include "set/stored/stored.h"

/* Opens a filter whose root is open and says that it is mirrored. It takes over `stored`, even on
 * failure. If it sets `*set`, the caller closes that even after a failure. */
seen_status sn_mirror_open(sn_stored *stored, const seen_options *options, sn_set **set);

/* Gives a mirrored filter an empty log, unless it has a log, and then raises SN_LOG_BEGUN. Any Bloom
 * layers that the filter has are its base from then on. This is safe to repeat. */
seen_status sn_mirror_begin(sn_stored *stored);

#endif
