/* Turns the fingerprints of a mirrored filter into Bloom layers. */
#ifndef SEEN_SET_BLOOM_FROM_FINGERPRINTS_H
#define SEEN_SET_BLOOM_FROM_FINGERPRINTS_H

#include "set/fingerprints.h"

/* Writes the items into `to`, a new filter that is not mirrored. */
seen_status sn_bloom_copy_fingerprints(const sn_fingerprints *from, sn_stored *to,
                                       sn_progress progress);

/* The `merge_from_fingerprints` entry of the set's table. */
seen_status sn_bloom_merge_from_fingerprints(sn_set *set, const sn_fingerprints *from, bool force,
                                             sn_progress progress);

#endif
