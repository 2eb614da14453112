/* Checking and adding items in Redis. The opening comment of pass.c walks through one pass. */
#ifndef SEEN_STORE_REDIS_PASS_PASS_H
#define SEEN_STORE_REDIS_PASS_PASS_H

#include "store/redis/state.h"

/* The store's `pass` operation; see store/store.h. */
seen_status sn_redis_pass(sn_store *store, sn_pass *pass);

/* A pass may leave one shard's count too high by one, for the next pass to correct; see blind.c.
 * This sends that correction now, if there is one. A failure is ignored. */
void sn_send_deferred_correction(sn_redis *redis);

#endif
