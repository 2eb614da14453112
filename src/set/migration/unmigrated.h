/* A handle on a mirrored filter of release 1.1 that the handle has not migrated: either it only
 * reads, or the filter has lost data and awaits `doctor --repair`. */
#ifndef SEEN_SET_MIGRATION_UNMIGRATED_H
#define SEEN_SET_MIGRATION_UNMIGRATED_H

#include "set/stored/stored.h"

/* It takes over `stored`, even on failure. If it sets `*set`, the caller closes that even after a
 * failure. */
seen_status sn_unmigrated_open(sn_stored *stored, const seen_options *options, sn_set **set);

#endif
