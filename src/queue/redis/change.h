/* Offers entries in Redis, and extends or ends their tasks. */
#ifndef SEEN_QUEUE_REDIS_CHANGE_H
#define SEEN_QUEUE_REDIS_CHANGE_H

#include "queue/redis/partitions.h"

seen_status sn_apply_slips(sn_shelf *shelf, seen_verb verb, const seen_terms *terms,
                           const sn_slip *slips, size_t count);

#endif
