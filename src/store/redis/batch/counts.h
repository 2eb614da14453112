/* Each shard's count of items, which tells when a growing layer is full. */
#ifndef SEEN_STORE_REDIS_BATCH_COUNTS_H
#define SEEN_STORE_REDIS_BATCH_COUNTS_H

#include "store/redis/batch/slices.h"

/* Cuts each group to its shard's room. The items that are cut are left for the next pass. */
seen_status sn_reserve_room(sn_batch *batch, sn_grouped *items);

/* Corrects each count by what its group owes. One that stays a little off costs no answer, so a
 * failure here is not the batch's. */
void sn_settle_counts(sn_batch *batch, sn_grouped *items, bool in_trouble);

#endif
