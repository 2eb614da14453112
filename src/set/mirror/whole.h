/* Work on a whole mirrored filter: clearing, copying and merging. Each function is the entry of the
 * same name in the set's table, where set.h describes it. */
#ifndef SEEN_SET_MIRROR_WHOLE_H
#define SEEN_SET_MIRROR_WHOLE_H

#include "set/fingerprints.h"

seen_status sn_mirror_clear(sn_set *set);
seen_status sn_mirror_load(sn_set *set, sn_progress progress);

seen_status sn_mirror_copy_size(sn_set *set, uint64_t *bytes);
seen_status sn_mirror_copy(sn_set *set, sn_stored *to, sn_progress progress);
seen_status sn_mirror_mirror_size(sn_set *set, uint64_t *bytes);
seen_status sn_mirror_copy_mirror(sn_set *set, sn_stored *to, sn_progress progress);

seen_status sn_mirror_merge_into(sn_set *set, sn_set *into, bool force, sn_progress progress);
seen_status sn_mirror_merge_from_bloom(sn_set *set, struct sn_bloom *from, bool force,
                                       sn_progress progress);
seen_status sn_mirror_merge_from_fingerprints(sn_set *set, const sn_fingerprints *from, bool force,
                                              sn_progress progress);

#endif
