/* Bringing a mirror up to date, across any gap in the log. The caller holds the latch. */
#ifndef SEEN_SET_MIRROR_SYNC_H
#define SEEN_SET_MIRROR_SYNC_H

#include "set/mirror/state.h"

seen_status sn_mirror_enter(sn_mirror *mirror);
/* Gives the latch back, and returns `status`. */
seen_status sn_mirror_leave(sn_mirror *mirror, seen_status status);

/* Reads the log to its end. With `load`, or once it has any bits, it then has them all. */
seen_status sn_mirror_sync(sn_mirror *mirror, bool load);
/* Appends a switch or a reload. */
seen_status sn_mirror_announce(sn_mirror *mirror, sn_entry entry);
/* After the cursor has been moved by other means: renews or ends the mirror's freshness. */
void sn_mirror_note_position(sn_mirror *mirror, seen_status status);

#endif
