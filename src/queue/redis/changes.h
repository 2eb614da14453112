/* Offers items to a queue in Redis, changes its entries, and makes offers again after a rollback.
 */
#ifndef SEEN_QUEUE_REDIS_CHANGES_H
#define SEEN_QUEUE_REDIS_CHANGES_H

#include "queue/redis/partitions.h"

/* These are entries of the backend's table. */
seen_status sn_redis_apply_changes(sn_backend *base, const sn_changes *batch);
seen_status sn_redis_confirm(sn_backend *base, bool must_wait);

/* Ranks the entries of the partitions whose order this handle has changed. */
seen_status sn_rank_anew(sn_redis_backend *backend);

/* Ends each operation that writes, and returns its `status`. If there is a sign of a rollback, this
 * first makes the lost offers again. */
seen_status sn_finish_writing(sn_redis_backend *backend, seen_status status);

#endif
