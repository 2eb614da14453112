/* A RedisBloom or valkey-bloom filter. Its bits cannot be turned into ours, so its server is asked
 * about each item. It is never written. */
#ifndef SEEN_SET_REDISBLOOM_REDISBLOOM_H
#define SEEN_SET_REDISBLOOM_REDISBLOOM_H

#include "set/set.h"

/* If this sets `*set`, the caller closes that even after a failure. */
seen_status sn_redisbloom_open(const sn_location *key, const seen_options *options, sn_set **set);

/* Checks that the place answers BF.* commands, without naming a key. */
seen_status sn_redisbloom_check_server(sn_place *place);

/* Finds out whether the location's key is such a filter. A key that an ACL hides is not found. */
seen_status sn_redisbloom_is_at(const sn_location *key, bool *found);

#endif
