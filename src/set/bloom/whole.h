/* Work on a whole Bloom filter: clearing, copying and merging. Each function is the entry of the
 * same name in the set's table, where set.h describes it. */
#ifndef SEEN_SET_BLOOM_WHOLE_H
#define SEEN_SET_BLOOM_WHOLE_H

#include "set/bloom/state.h"

seen_status sn_bloom_clear(sn_set *set);
seen_status sn_bloom_copy_size(sn_set *set, uint64_t *bytes);
seen_status sn_bloom_copy(sn_set *set, sn_stored *to, sn_progress progress);
seen_status sn_bloom_merge_into(sn_set *set, sn_set *into, bool force, sn_progress progress);
seen_status sn_bloom_merge_from_bloom(sn_set *set, sn_bloom *from, bool force,
                                      sn_progress progress);

#endif
