/* Deleting a key that a write made anew in the place of a lost one. */
#ifndef SEEN_STORE_REDIS_STUBS_H
#define SEEN_STORE_REDIS_STUBS_H

#include "store/redis/keys.h"

/* Such a key has zeros at `mark_at`. Keeps the last error. */
void sn_remove_stub(sn_redis *redis, const sn_key *key, size_t mark_at, bool whatever_mark);

#endif
