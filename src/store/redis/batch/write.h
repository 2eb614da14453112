/* The second round trip of an add: the items that no layer has go into the last. */
#ifndef SEEN_STORE_REDIS_BATCH_WRITE_H
#define SEEN_STORE_REDIS_BATCH_WRITE_H

#include "store/redis/batch/slices.h"

seen_status sn_write_absent(sn_batch *batch, sn_grouped *items);

#endif
