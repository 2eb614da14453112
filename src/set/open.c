/* The one place that knows every kind of set. The address names a foreign kind with `?layout=`.
 * Otherwise the filter is a stored filter, and its root says which kind it is. */
#include "set/open.h"

#include "place/probes.h"
#include "set/bloom/bloom.h"
#include "set/java/java.h"
#include "set/migration/migrate.h"
#include "set/migration/old_log.h"
#include "set/migration/unmigrated.h"
#include "set/mirror/mirror.h"
#include "set/redisbloom/redisbloom.h"
#include "store/redis/segments.h"
#include "util/error.h"

/* Finds out whether a mirrored filter in Redis is release 1.1's, and migrates it if `writable`.
 * `*stays_old` is set if it is still 1.1's afterwards. A filter that has lost data cannot be
 * migrated, but is opened all the same, since `doctor --repair` needs a handle. */
static seen_status migrate_if_due(sn_stored *stored, bool writable, bool *stays_old) {
    sn_store *store = stored->store;
    sn_marks marks;
    SN_TRY(store->ops->read_marks(store, &marks));
    if (sn_is_migrated(&marks)) {
        if (writable) {
            sn_delete_old_log(stored, &marks);
        }
        return SEEN_OK;
    }
    /* A filter with no layers is still being created, and its root says by which release. */
    bool has_layers = marks.at[SN_MADE] > 0;
    if (!writable || !(has_layers || sn_root_admits_old_workers(store))) {
        *stays_old = has_layers;
        return SEEN_OK;
    }
    seen_status status = sn_migrate(stored, NULL);
    *stays_old = sn_is_loss(status) && has_layers;
    return *stays_old ? SEEN_OK : status;
}

static seen_status open_mirrored(sn_stored *stored, const seen_options *options, sn_set **set) {
    bool may_be_old = stored->location->place->client != NULL && !stored->created;
    bool stays_old = false;
    seen_status status =
        may_be_old ? migrate_if_due(stored, !(options->flags & SEEN_READ_ONLY), &stays_old)
                   : SEEN_OK;
    if (status != SEEN_OK) {
        sn_stored_close(stored);
        return status;
    }
    return stays_old ? sn_unmigrated_open(stored, options, set)
                     : sn_mirror_open(stored, options, set);
}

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
    return stored->root.mirrored ? open_mirrored(stored, options, set)
                                 : sn_bloom_open(stored, &sn_bloom_ops, options, set);
}

seen_status sn_set_open(const sn_location *location, const seen_options *options, sn_set **set) {
    return sn_allow_for_stale_replica(location->place, open_by_layout(location, options, set));
}
