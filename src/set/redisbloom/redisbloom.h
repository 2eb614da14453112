/* A RedisBloom or valkey-bloom filter. Its bits cannot be turned into ours, so its server is asked
 * about each item. It is never written. */
#ifndef SEEN_SET_REDISBLOOM_REDISBLOOM_H
#define SEEN_SET_REDISBLOOM_REDISBLOOM_H

#include "set/set.h"

sn_open_fn sn_redisbloom_open;

/* Checks that the place answers BF.* commands, without naming a key. */
seen_status sn_redisbloom_reach(sn_place *place);

/* Whether such a filter has the location's name. False where an ACL hides it. */
seen_status sn_redisbloom_is_at(const sn_location *key, bool *found);

#endif
