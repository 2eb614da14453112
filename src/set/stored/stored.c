/* The life of a stored filter, of any kind: finding or creating its root, staging and publishing a
 * copy of it, and dropping it. */
#include "set/stored/stored.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/schedule.h"
#include "set/stored/parameters.h"
#include "store/file/file.h"
#include "store/redis/redis.h"
#include "util/error.h"
#include "util/system.h"

/* Another worker may create or drop the filter between any two steps of opening it. */
enum {
    OPEN_ATTEMPTS = 4
};

/* ---- Opening ---- */

void sn_stored_close(sn_stored *stored) {
    if (stored == NULL) {
        return;
    }
    if (stored->store != NULL) {
        stored->store->ops->close(stored->store);
    }
    sn_scratch_free(&stored->hash_space);
    free(stored);
}

/* Hands `fresh` to the caller through `stored` if `status` is SEEN_OK, and closes it otherwise. */
static seen_status keep_if_ok(seen_status status, sn_stored *fresh, sn_stored **stored) {
    if (status == SEEN_OK) {
        *stored = fresh;
    } else {
        sn_stored_close(fresh);
    }
    return status;
}

seen_status sn_stored_new(const sn_location *location, bool writable, sn_stored **stored) {
    if (location->place->address.layout != SN_LAYOUT_NATIVE) {
        (void)sn_foreign_cannot(location);
        return SEEN_ERR_UNSUPPORTED;
    }
    sn_stored *fresh = calloc(1, sizeof *fresh);
    if (fresh == NULL) {
        return sn_out_of_memory();
    }
    fresh->location = location;
    seen_status status = sn_random(&fresh->lease_holder);
    if (status == SEEN_OK) {
        status = location->place->client != NULL
                     ? sn_redis_store_new(location, &fresh->store)
                     : sn_file_store_new(location, writable, &fresh->store);
    }
    return keep_if_ok(status, fresh, stored);
}

/* A filter in memory cannot be there already, so opening it for writing always creates it. */
static bool may_create(const sn_location *location, const seen_options *options) {
    bool in_memory = location->place->address.kind == SN_ADDRESS_MEMORY;
    return (options->flags & SEEN_CREATE) || (in_memory && !(options->flags & SEEN_READ_ONLY));
}

/* Stores a new root, unless the store clearly has no room for the filter's first layer. */
static seen_status create_root(sn_stored *stored, const seen_options *options) {
    sn_store *store = stored->store;
    SN_TRY(sn_root_from_options(options, &stored->root));
    SN_TRY(sn_check_place(&stored->root, stored->location));
    SN_TRY(sn_random(&stored->root.id));
    if (!stored->root.mirrored) { /* a mirrored filter takes room only as it fills */
        sn_layer first = sn_first_layer(&stored->root, 0);
        SN_TRY(store->ops->check_room(store, sn_layer_size(&first.geometry)));
    }
    return store->ops->create(store, &stored->root, false);
}

static seen_status find_or_create_root(sn_stored *stored, const seen_options *options) {
    sn_store *store = stored->store;
    seen_status status = store->ops->open(store, &stored->root);
    for (int attempt = 0; attempt < OPEN_ATTEMPTS; attempt++) {
        if (status != SEEN_ERR_NOT_FOUND || !may_create(stored->location, options)) {
            break;
        }
        sn_failure creation = {0};
        sn_failure_keep(&creation, create_root(stored, options));
        stored->created = creation.status == SEEN_OK;
        if (creation.status != SEEN_ERR_EXISTS && creation.status != SEEN_ERR_FULL) {
            return sn_failure_restore(&creation);
        }
        /* Another worker may have created this filter meanwhile, and so have taken the room. */
        status = store->ops->open(store, &stored->root);
        if (status == SEEN_ERR_NOT_FOUND && creation.status == SEEN_ERR_FULL) {
            return sn_failure_restore(&creation);
        }
    }
    return status;
}

static seen_status open_root(sn_stored *stored, const seen_options *options) {
    SN_TRY(find_or_create_root(stored, options));
    SN_TRY(sn_check_place(&stored->root, stored->location));
    return sn_match_options(&stored->root, stored->location, options);
}

seen_status sn_stored_open(const sn_location *location, const seen_options *options,
                           sn_stored **stored) {
    sn_stored *fresh;
    SN_TRY(sn_stored_new(location, !(options->flags & SEEN_READ_ONLY), &fresh));
    return keep_if_ok(open_root(fresh, options), fresh, stored);
}

/* ---- Dropping ---- */

/* Takes the status of the store's `open`, and returns whether that found one of our filters, either
 * sound or damaged. */
static bool found_a_filter(const sn_store *store, seen_status opened) {
    return opened == SEEN_OK || opened == SEEN_ERR_LOST ||
           (opened == SEEN_ERR_FORMAT && !store->foreign);
}

seen_status sn_stored_drop(const sn_location *location) {
    sn_stored *stored;
    SN_TRY(sn_stored_new(location, true, &stored));
    sn_store *store = stored->store;
    seen_status status = store->ops->open(store, &stored->root);
    /* In Redis, shards may outlive their root. Finding them takes SCAN, which a proxy lacks. */
    bool may_have_orphans = status == SEEN_ERR_NOT_FOUND && location->place->client != NULL &&
                            !location->place->address.proxy;
    if (found_a_filter(store, status) || may_have_orphans) {
        status = store->ops->destroy(store);
    }
    sn_stored_close(stored);
    return status;
}

/* ---- Copying ---- */

/* Fails if the copy may not go to its location. Leaves in `copy->root` the root of any filter that
 * is there now. */
static seen_status check_destination(sn_stored *copy, bool overwrite) {
    seen_status status = copy->store->ops->open(copy->store, &copy->root);
    if (found_a_filter(copy->store, status)) {
        return overwrite ? SEEN_OK : sn_store_exists(copy->store);
    }
    return status == SEEN_ERR_NOT_FOUND ? SEEN_OK : status;
}

/* The id is not enough, since a file that was copied with cp has the id of its original. */
static bool is_same_filter(const sn_stored *a, const sn_stored *b) {
    sn_address_kind kind = a->location->place->address.kind;
    if (a->root.id != b->root.id || kind != b->location->place->address.kind) {
        return false;
    }
    return kind != SN_ADDRESS_FILE || sn_same_file(a->location->name, b->location->name);
}

/* Checks that the copy may be made, and stores its root aside. */
static seen_status stage_copy(const sn_stored *original, uint64_t bytes, sn_stored *copy,
                              const seen_options *options, bool overwrite) {
    /* A file keeps fingerprints as they are, so that a backup restores to what it was. */
    bool mirrored = (options->flags & SEEN_MIRRORED) ||
                    (original->root.mirrored && copy->location->place->client == NULL);
    seen_options must_match = *options;
    must_match.max_size = 0;
    must_match.flags &= ~(uint32_t)SEEN_MIRRORED;
    SN_TRY(sn_match_options(&original->root, original->location, &must_match));
    SN_TRY(check_destination(copy, overwrite));
    /* A copy onto itself is the way to change a filter's max size or whether it is mirrored, and is
     * otherwise a mistake. */
    if (is_same_filter(original, copy) && options->max_size == 0 &&
        mirrored == copy->root.mirrored) {
        return sn_fail(SEEN_ERR_ARGUMENT, "cannot copy %s onto itself", copy->location->display);
    }
    if (options->max_size != 0 && options->max_size < bytes) {
        return sn_fail(SEEN_ERR_ARGUMENT,
                       "a max size of %" PRIu64 " bytes is too small: %s has %" PRIu64,
                       options->max_size, original->location->display, bytes);
    }
    copy->test_clock = original->test_clock;
    copy->root = original->root;
    copy->root.mirrored = mirrored;
    copy->root.version_1_growth = false; /* today's steps of growth can continue any chain */
    if (options->max_size != 0) {
        copy->root.max_size = options->max_size;
    }
    SN_TRY(sn_check_place(&copy->root, copy->location));
    SN_TRY(sn_check_size(&copy->root));
    SN_TRY(sn_random(&copy->root.id));
    return copy->store->ops->create(copy->store, &copy->root, true);
}

seen_status sn_stored_begin_copy(const sn_stored *original, uint64_t bytes,
                                 const sn_location *location, const seen_options *options,
                                 bool overwrite, sn_stored **copy) {
    sn_stored *fresh;
    SN_TRY(sn_stored_new(location, true, &fresh));
    return keep_if_ok(stage_copy(original, bytes, fresh, options, overwrite), fresh, copy);
}

seen_status sn_stored_end_copy(sn_stored *copy, seen_status status, bool overwrite) {
    sn_store *store = copy->store;
    sn_failure failure = {0};
    sn_failure_keep(&failure, status == SEEN_OK ? store->ops->publish(store, overwrite) : status);
    if (failure.status != SEEN_OK) {
        (void)store->ops->destroy(store);
    }
    sn_stored_close(copy);
    return sn_failure_restore(&failure);
}

/* ---- The rest ---- */

seen_status sn_stored_now(const sn_stored *stored, uint64_t *now) {
    *now = 0;
    if (stored->root.window_ms == 0) {
        return SEEN_OK;
    }
    uint64_t (*test_clock)(void) = stored->test_clock;
    if (test_clock != NULL) {
        *now = test_clock();
        return SEEN_OK;
    }
    return stored->store->ops->now(stored->store, now);
}

seen_status sn_stored_doctor(const sn_stored *stored, const sn_reporter *reporter) {
    uint64_t lease_bytes = stored->store->lease_bytes;
    if (lease_bytes > 0) {
        sn_report(reporter, SEEN_FINE, "leases", "its leases take up to about %.1f MiB",
                  (double)lease_bytes / (1 << 20));
    }
    return sn_advise(stored->location, reporter);
}
