/* Counts and lists the entries of a queue in Redis. */
#ifndef SEEN_QUEUE_REDIS_READING_H
#define SEEN_QUEUE_REDIS_READING_H

#include "queue/redis/partitions.h"

/* What one partition has to take. */
typedef struct sn_partition_work {
    bool has_waiting;
    bool has_suspects;
    bool has_unrecorded;
} sn_partition_work;

/* Refreshes the size of every partition that answers, in one round trip, and does not wait for one
 * whose slot is migrating. Unless `work` is NULL, it has an element for each partition, which
 * starts zeroed. */
seen_status sn_survey_partitions(sn_redis_backend *backend, sn_partition_work *work);

/* The `write_element` of a call that needs only the names of its changes. */
void sn_write_name(const void *change, sn_writer *writer);

/* The next three are for a script whose results are a cursor and then rows. */

bool sn_accept_rows(sn_script_call *call);
/* Does what sn_make_batches does, for calls that get the names of the changes. */
seen_status sn_batch_names(sn_script_batches *batches, sn_script_call model,
                           const sn_change *changes, size_t count);
/* Moves the cursor past the call's page, and on to the next partition after its last page. */
void sn_advance_cursor(sn_cursor *cursor, const sn_script_call *call);

/* Runs an action of rebuild.lua on each page of the partition, and adds the number of entries that
 * do not decode to `*damaged`. */
seen_status sn_rebuild_pages(sn_redis_backend *backend, uint32_t partition, const char *action,
                             uint64_t *damaged);

/* These are entries of the backend's table. */
seen_status sn_redis_count_entries(sn_backend *backend, seen_queue_info *info);
seen_status sn_redis_find_entries(sn_backend *backend, const sn_change *changes, size_t count,
                                  sn_rows *rows);
seen_status sn_redis_list_entries(sn_backend *backend, sn_entry_state state, sn_cursor *cursor,
                                  sn_rows *rows);

#endif
