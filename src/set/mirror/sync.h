/* Lets one thread at a time *hold* a mirror, and brings the mirror up to date with its store. */
#ifndef SEEN_SET_MIRROR_SYNC_H
#define SEEN_SET_MIRROR_SYNC_H

#include "set/mirror/state.h"

/* The wait has no time-out, since a load may rightly take long, and the holder's own waits for the
 * store have theirs. It comes before the calls on items that are waiting. */
void sn_mirror_hold(sn_mirror *mirror);
/* Returns `status`. */
seen_status sn_mirror_release(sn_mirror *mirror, seen_status status);

/* Reads the log to its end, and acts on all that it has read. That includes seeking a position if
 * need be, and healing. Without `needs_contents`, a mirror that has none only watches the log's
 * state. The caller holds the mirror. This may fail at a gap; see log.h. */
seen_status sn_mirror_sync(sn_mirror *mirror, bool needs_contents);

/* Puts back the bits that the store's base has lost, and tells the other mirrors. A shard that is
 * missing is reported only once it is needed. The caller holds the mirror, which has a base. */
seen_status sn_restore_base(sn_mirror *mirror);

/* Work that is done while the mirror is held. It starts again after a gap. */
typedef seen_status sn_work_fn(sn_mirror *mirror, void *context);

/* Does the work, and again after each gap that it meets, a few times at most. The caller holds the
 * mirror. */
seen_status sn_retry_at_gaps(sn_mirror *mirror, sn_work_fn *work, void *context);

/* Holds the mirror, and syncs it before each try at the work, which may be NULL. */
seen_status sn_mirror_run(sn_mirror *mirror, bool needs_contents, sn_work_fn *work, void *context);

/* Sleeps until every mirror must have read what was just logged. */
void sn_outlast_staleness(void);

#endif
