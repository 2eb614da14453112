/* The sectors of a mirrored filter's checkpoint in Redis. sectors.c explains how they are kept. */
#ifndef SEEN_STORE_REDIS_SECTORS_H
#define SEEN_STORE_REDIS_SECTORS_H

#include "store/log.h"
#include "store/redis/state.h"

/* These are operations of the log; see store/log.h. */
seen_status sn_redis_find_sectors(sn_store *store, sn_sector *sectors, size_t count, bool optional);
seen_status sn_redis_read_sectors(sn_store *store, sn_sector *sectors, size_t count);
seen_status sn_redis_write_sectors(sn_store *store, sn_sector *sectors, size_t count);
seen_status sn_redis_delete_older(sn_store *store, const sn_sector *sectors, size_t count);

/* Deletes all the sectors of the filter with this id. Its marks must have been deleted first. */
seen_status sn_delete_sectors(sn_redis *redis, uint64_t id);

#endif
