/* Takes a batch of hashes through the chain until each has its answer. */
#ifndef SEEN_SET_NATIVE_RESOLVE_H
#define SEEN_SET_NATIVE_RESOLVE_H

#include "set/native/state.h"

/* Checks or adds hashes across layers, window turns and growth. `answers` start as SEEN_SKIPPED. */
seen_status sn_resolve(sn_native *filter, const sn_hash *hashes, size_t count, bool add,
                       seen_answer *answers);

#endif
