/* Claims and releases, of at most a store's batch_limit of hashes. */
#ifndef SEEN_SET_NATIVE_LEASES_H
#define SEEN_SET_NATIVE_LEASES_H

#include "set/native/state.h"

seen_status sn_lease_hashes(sn_native *filter, const sn_request *request, const sn_hash *hashes,
                            size_t count, seen_answer *answers);

#endif
