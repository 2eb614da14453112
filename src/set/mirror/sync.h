/* Brings a mirror up to date, across any gap in the log. Every call after sn_mirror_lock needs the
 * mirror to be locked. */
#ifndef SEEN_SET_MIRROR_SYNC_H
#define SEEN_SET_MIRROR_SYNC_H

#include "set/mirror/state.h"

/* Takes the mirror's latch, or fails if another thread holds it beyond the place's time-out. */
seen_status sn_mirror_lock(sn_mirror *mirror);
/* Releases the latch, and returns `status`. */
seen_status sn_mirror_unlock(sn_mirror *mirror, seen_status status);

/* Reads the log to its end. If `load` is set or the mirror has bits already, this also loads what
 * the bits lack, and puts back what Redis has lost. */
seen_status sn_mirror_sync(sn_mirror *mirror, bool load);
/* Appends a switch or a reload to the log, and then syncs the bits if there are any. */
seen_status sn_mirror_announce(sn_mirror *mirror, sn_log_record record);
/* Must follow any other use of the cursor, whose result is `status`. The mirror becomes fresh if it
 * is now up to date, and stale otherwise. It stops settling if the outcome of an add was lost. */
void sn_mirror_update_freshness(sn_mirror *mirror, seen_status status);

#endif
