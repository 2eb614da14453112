/* Checks or adds a batch of hashes, across the layers of a filter that may be growing meanwhile. */
#ifndef SEEN_SET_BLOOM_LOOKUP_H
#define SEEN_SET_BLOOM_LOOKUP_H

#include "set/bloom/state.h"

/* `answers` are all SEEN_SKIPPED at first. An add grows the filter if it has to. */
seen_status sn_bloom_lookup(sn_bloom *filter, bool add, const sn_hash *hashes, size_t count,
                            seen_answer *answers);

#endif
