/* A mirrored filter as a set. */
#include "set/mirror/mirror.h"

#include "util/error.h"

seen_status sn_mirror_begin(sn_stored *stored) {
    return stored->store->ops->raise_mark(stored->store, SN_LOG_BEGUN, 1);
}

seen_status sn_mirror_open(sn_stored *stored, const seen_options *options, sn_set **set) {
    (void)options;
    (void)set;
    sn_stored_close(stored);
    return sn_fail(SEEN_ERR_UNSUPPORTED, "mirrored filters are being rebuilt");
}
