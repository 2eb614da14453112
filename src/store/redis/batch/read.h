/* The first round trip of a batch: which items are there already. */
#ifndef SEEN_STORE_REDIS_BATCH_READ_H
#define SEEN_STORE_REDIS_BATCH_READ_H

#include "store/redis/batch/slices.h"

/* Answers the items that these layers have. A group that is left unread has its path for writing.
 */
seen_status sn_read_present(sn_batch *batch, sn_grouped *layers, size_t count);

#endif
