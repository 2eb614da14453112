/* Reads and migrates a queue that release 1.1 stored. docs/format.md has that format and the steps.
 *
 * Every call goes to the backend first, so a current queue pays nothing. The backend fails at once
 * on a queue of release 1.1, and on one whose migration has not ended. A call that only reads is
 * then answered from both formats. Any other call carries the migration on, and is made again.
 *
 *   migration.c   the table that stands in front of the backend's
 *   old_queue.h   the table that the next two fill in
 *   old_redis.c   a queue of release 1.1 in Redis, with the scripts in lua/
 *   old_sqlite.c  one beside a file
 *   old_row.c     turning its entries into current entries */
#ifndef SEEN_QUEUE_MIGRATION_MIGRATION_H
#define SEEN_QUEUE_MIGRATION_MIGRATION_H

#include "queue/backend.h"

/* Replaces the backend's table, until the backend is closed. This does no I/O. */
seen_status sn_migration_attach(sn_backend *backend, const sn_stored *stored);

#endif
