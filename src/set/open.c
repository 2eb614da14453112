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

enum {
    ATTEMPTS = 16 /* opening starts again only if a server may have changed */
};

/* Migrates a mirrored filter if it is release 1.1's, and gives the marks as they are afterwards. A
 * filter that has lost data cannot be migrated, but that is no failure, since `doctor --repair`
 * needs a handle. */
static seen_status migrate_if_due(sn_stored *stored, sn_marks *marks) {
    if (sn_is_migrated(marks)) {
        sn_delete_old_log(stored, marks);
        return SEEN_OK;
    }
    /* A filter with no layers is still being created, and its root says by which release. */
    bool has_layers = marks->at[SN_MADE] > 0;
    if (!has_layers && !sn_root_admits_old_workers(stored->store)) {
        return SEEN_OK;
    }
    seen_status status = sn_migrate(stored, NULL, marks);
    return sn_is_loss(status) && has_layers ? SEEN_OK : status;
}

/* Sets `*held_back` if an epoch guard has made it fail. */
static seen_status open_mirrored(sn_stored *stored, const seen_options *options, sn_set **set,
                                 bool *held_back) {
    if (stored->location->place->client == NULL || stored->created) {
        return sn_mirror_open(stored, options, set);
    }
    sn_marks marks;
    seen_status status = stored->store->ops->read_marks(stored->store, &marks);
    if (status == SEEN_OK && !(options->flags & SEEN_READ_ONLY)) {
        status = migrate_if_due(stored, &marks);
    }
    if (status != SEEN_OK) {
        sn_stored_close(stored);
        return status;
    }
    if (marks.at[SN_MADE] == 0) {
        return sn_mirror_open(stored, options, set);
    }
    if (!sn_is_migrated(&marks)) {
        return sn_unmigrated_open(stored, options, set);
    }
    /* After a rollback to before the migration, the mirror would take the filter for a new one,
     * and would begin its log without the items of the old log. */
    sn_epoch_guard_begin(marks.epoch);
    status = sn_mirror_open(stored, options, set);
    *held_back = sn_epoch_guard_end();
    return status;
}

static seen_status open_stored(const sn_location *location, const seen_options *options,
                               sn_set **set) {
    sn_attempts attempts = sn_attempts_begin(location->place->client, ATTEMPTS);
    for (;;) {
        sn_stored *stored;
        SN_TRY(sn_stored_open(location, options, &stored));
        bool held_back = false;
        seen_status status = stored->root.mirrored
                                 ? open_mirrored(stored, options, set, &held_back)
                                 : sn_bloom_open(stored, &sn_bloom_ops, options, set);
        if (!held_back || !sn_attempt_again(&attempts)) {
            return status;
        }
        sn_set_close(*set);
        *set = NULL;
    }
}

static seen_status open_by_layout(const sn_location *location, const seen_options *options,
                                  sn_set **set) {
    switch (location->place->address.layout) {
    case SN_LAYOUT_JAVA:
        return sn_java_open(location, options, set);
    case SN_LAYOUT_REDISBLOOM:
        return sn_redisbloom_open(location, options, set);
    default:
        return open_stored(location, options, set);
    }
}

seen_status sn_set_open(const sn_location *location, const seen_options *options, sn_set **set) {
    return sn_allow_for_stale_replica(location->place, open_by_layout(location, options, set));
}
