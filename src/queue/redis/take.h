/* Takes the entries that are due, from each partition in turn. */
#ifndef SEEN_QUEUE_REDIS_TAKE_H
#define SEEN_QUEUE_REDIS_TAKE_H

#include "queue/redis/partitions.h"

seen_status sn_take_due(sn_shelf *base, sn_take *take);

#endif
