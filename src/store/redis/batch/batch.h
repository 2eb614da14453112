/* A batch in Redis. It reads the layers, writes what is absent to the last, and settles the counts.
 * Each of those is one round trip, however many shards and servers it touches. */
#ifndef SEEN_STORE_REDIS_BATCH_BATCH_H
#define SEEN_STORE_REDIS_BATCH_BATCH_H

#include "store/store.h"

seen_status sn_redis_pass(sn_store *store, sn_pass *pass);

#endif
