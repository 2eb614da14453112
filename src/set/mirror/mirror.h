/* A mirrored filter: the exact set of its items' fingerprints, of which each handle keeps a copy in
 * its own memory, the *mirror*. The store only puts the changes in order, and keeps them.
 *
 * Every change is a *record* in the store's *log*, and every mirror applies the records in the same
 * order. To add items, a worker appends those that its mirror lacks as one record, and reads the
 * log up to that record in the same round trip. It has *won* an item if that was still absent when
 * its own record came. A mirror that has read the log within SN_STALENESS_MS is *fresh*, and
 * answers "seen" with no I/O.
 *
 * Workers take turns at writing their mirrors to the *checkpoint*, a few of its 256 *sectors* at a
 * time, and then trim the log. A new worker takes the log's state at its start from the *manifest*,
 * reads the log from there, and loads each sector when it first needs it.
 *
 * The files of this folder, from the bottom up. The first four do no I/O.
 *
 *   table/        one table of fingerprints, in memory and as stored
 *   sizing.c      the chain of tables: their widths and their limits
 *   record.c      the records, and the state that they lead every reader to
 *   contents.c    a mirror's tables, as the records change them
 *   log.c         reads and appends, settles lost replies, and notices gaps
 *   load.c        loads sectors
 *   tables.c      opens tables, merges fingerprints into them, and corrects their counts
 *   heal.c        puts back what a rollback has taken
 *   sync.c        lets one thread at a time use the log, and brings the mirror up to date
 *   checkpoint.c  writes and audits the checkpoint, and trims the log
 *   upkeep.c      the background thread
 *   items.c       checks, adds and forgets
 *   whole.c       clears, copies and merges
 *   inspect.c, doctor.c, mirror.c   the rest of the set's table */
#ifndef SEEN_SET_MIRROR_MIRROR_H
#define SEEN_SET_MIRROR_MIRROR_H

#include "set/stored/stored.h"

/* Opens a filter whose root is open and says that it is mirrored. It takes over `stored`, even on
 * failure. If it sets `*set`, the caller closes that even after a failure. */
seen_status sn_mirror_open(sn_stored *stored, const seen_options *options, sn_set **set);

/* Gives a mirrored filter an empty log, unless it has a log, and then raises SN_LOG_BEGUN. Any
 * Bloom layers that the filter has are its base from then on. This is safe to repeat. */
seen_status sn_mirror_begin(sn_stored *stored);

#endif
