/* The one place that knows every kind of set. The address names a foreign kind with `?layout=`.
 * Otherwise the filter is a stored filter, and its root says which kind it is. */
#include "set/open.h"

#include "place/probes.h"
#include "set/bloom/bloom.h"
#include "set/java/java.h"
#include "set/mirror/mirror.h"
#include "set/redisbloom/redisbloom.h"
#include "util/error.h"

static seen_status open_by_layout(const sn_location *location, const seen_options *options,
                                  sn_set **set) {
    switch (location->place->address.layout) {
    case SN_LAYOUT_JAVA:
        return sn_java_open(location, options, set);
    case SN_LAYOUT_REDISBLOOM:
        return sn_redisbloom_open(location, options, set);
    default:
        break;
    }
    sn_stored *stored;
    SN_TRY(sn_stored_open(location, options, &stored));
    return stored->root.mirrored ? sn_mirror_open(stored, options, set)
                                 : sn_bloom_open(stored, &sn_bloom_ops, options, set);
}

seen_status sn_set_open(const sn_location *location, const seen_options *options, sn_set **set) {
    return sn_allow_for_stale_replica(location->place, open_by_layout(location, options, set));
}
