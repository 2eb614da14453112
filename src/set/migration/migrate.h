/* Turns a mirrored filter of release 1.1 into a mirrored filter of this release, in place. It keeps
 * its id, and so its queue, its leases and its fallback. Its Bloom layers become its base. */
#ifndef SEEN_SET_MIGRATION_MIGRATE_H
#define SEEN_SET_MIGRATION_MIGRATE_H

#include "set/stored/stored.h"

/* Migrates the filter, or finishes a migration that another worker has begun. If workers of 1.1 are
 * seen to write to it, this fails with SEEN_ERR_UNSUPPORTED. A lost or damaged segment of its log
 * is an error, unless the caller passes `segments_given_up`, which then counts such segments. On
 * success it sets `marks` to marks which say that the filter is migrated. */
seen_status sn_migrate(sn_stored *stored, uint64_t *segments_given_up, sn_marks *marks);

/* For a filter that has been migrated: deletes what is left of its old log, if `marks` list any. A
 * failure is ignored, since the next writer tries again. */
void sn_delete_old_log(sn_stored *stored, const sn_marks *marks);

#endif
