/* Notices a rollback: the store has gone back to an earlier state, as after a restart from a
 * snapshot or a failover, so that items which were seen are new again. */
#ifndef SEEN_SET_BLOOM_ROLLBACK_H
#define SEEN_SET_BLOOM_ROLLBACK_H

#include "set/bloom/state.h"

/* Does what sn_bloom_lookup does, and also counts any rollback in `watch.rollbacks`. This is the
 * Bloom filter's sn_lookup_fn. */
seen_status sn_bloom_lookup_and_watch(sn_set *set, bool add, const sn_hash *hashes, size_t count,
                                      seen_answer *answers);

#endif
