/* Holds the first layer of a fixed filter to its limit, which is on the sum of its shards' counts.
 * For a pass with no such limit, these do nothing. */
#ifndef SEEN_STORE_REDIS_BATCH_CAPACITY_H
#define SEEN_STORE_REDIS_BATCH_CAPACITY_H

#include "store/redis/batch/slices.h"

/* Before any read. Sets batch->reads_first unless there is surely room for every item. */
void sn_capacity_begin(sn_batch *batch);

/* Between that read and the write. Cuts the groups to the earliest items that there is room for,
 * and sets pass->full if the layer has reached its limit. */
seen_status sn_capacity_admit(sn_batch *batch, sn_grouped *items);

/* After the write. Remembers what the shards' counts say of the room that is left. */
void sn_capacity_note(const sn_batch *batch, const sn_grouped *items);

/* Gives back the pass's reservation. `status` is the outcome of the pass. */
void sn_capacity_end(sn_batch *batch, seen_status status);

#endif
