/* Reads that a deletion rests on. A proxy may send reads to a replica that lags, where a key in use
 * seems missing or another's. */
#ifndef SEEN_STORE_REDIS_CONFIRM_H
#define SEEN_STORE_REDIS_CONFIRM_H

#include "store/redis/records.h"

/* As sn_record_read, but SEEN_ERR_UNAVAILABLE if the master is found to hold something else. */
seen_status sn_record_read_confirmed(sn_redis *redis, sn_record *record);

#endif
