#include "set/native/native.h"

#include <stdlib.h>

#include "core/schedule.h"
#include "core/sizing.h"
#include "set/native/chain.h"
#include "set/native/inspect.h"
#include "set/native/items.h"
#include "set/native/parameters.h"
#include "store/file/file.h"
#include "store/redis/redis.h"
#include "util/error.h"
#include "util/system.h"

/* Another worker may create or drop the filter between any two of our steps. */
enum {
    OPEN_ATTEMPTS = 4
};

static sn_native *layers(sn_set *set) {
    return (sn_native *)set;
}

void sn_native_close(sn_native *filter) {
    if (filter == NULL) {
        return;
    }
    if (filter->store != NULL) {
        filter->store->ops->close(filter->store);
    }
    sn_scratch_free(&filter->scratch);
    free(filter);
}

static void close_set(sn_set *set) {
    sn_native_close((sn_native *)set);
}

seen_status sn_native_new(const sn_location *location, bool writable, sn_native **filter) {
    static const sn_set_ops operations = {sn_native_answer, sn_native_describe, layers, close_set};
    *filter = NULL;
    if (location->place->address.layout != SN_LAYOUT_NATIVE) {
        (void)sn_foreign_cannot(location);
        return SEEN_ERR_UNSUPPORTED;
    }
    sn_native *fresh = *filter = calloc(1, sizeof *fresh);
    if (fresh == NULL) {
        return sn_out_of_memory();
    }
    fresh->set.ops = &operations;
    fresh->location = location;
    pthread_mutex_init(&fresh->view_mutex, NULL);
    pthread_mutex_init(&fresh->witness_mutex, NULL);
    SN_TRY(sn_random(&fresh->holder));
    SN_TRY(location->place->client != NULL ? sn_redis_store_new(location, &fresh->store)
                                           : sn_file_store_new(location, writable, &fresh->store));
    fresh->home = fresh->store;
    return SEEN_OK;
}

static seen_status create_root(sn_native *filter, const seen_options *options) {
    sn_store *store = filter->store;
    SN_TRY(sn_root_from_options(options, &filter->root));
    SN_TRY(sn_check_place(&filter->root, filter->location));
    SN_TRY(sn_random(&filter->root.id));
    sn_layer first = sn_plan_layer(&filter->root, 0, 0);
    SN_TRY(store->ops->check_room(store, sn_layer_size(&first.geometry)));
    return store->ops->create(store, &filter->root, false);
}

/* A filter in memory cannot be there already, so opening one always means creating it. */
static bool may_create(const sn_native *filter, const seen_options *options) {
    return (options->flags & SEEN_CREATE) ||
           (filter->location->place->address.kind == SN_ADDRESS_MEMORY &&
            !(options->flags & SEEN_READ_ONLY));
}

static seen_status find_or_create_root(sn_native *filter, const seen_options *options) {
    sn_store *store = filter->store;
    seen_status status = store->ops->open(store, &filter->root);
    for (int attempt = 0; attempt < OPEN_ATTEMPTS; attempt++) {
        if (status != SEEN_ERR_NOT_FOUND || !may_create(filter, options)) {
            break;
        }
        sn_failure refusal = {0};
        sn_failure_keep(&refusal, create_root(filter, options));
        filter->created = refusal.status == SEEN_OK;
        /* What took the room may be this very filter, made by another worker. */
        if (refusal.status != SEEN_ERR_EXISTS && refusal.status != SEEN_ERR_FULL) {
            return sn_failure_restore(&refusal);
        }
        status = store->ops->open(store, &filter->root);
        if (status == SEEN_ERR_NOT_FOUND && refusal.status == SEEN_ERR_FULL) {
            return sn_failure_restore(&refusal);
        }
    }
    return status;
}

/* Makes the first layer, for its creator or for one that died. */
static seen_status finish_creation(sn_native *filter, const seen_options *options, sn_view *view) {
    sn_store *store = filter->store;
    if (options->flags & SEEN_READ_ONLY) {
        return sn_fail(SEEN_ERR_UNAVAILABLE,
                       "%s is still being created; if its creator died, any writer finishes it",
                       filter->location->display);
    }
    uint64_t now;
    SN_TRY(sn_native_now(filter, &now));
    sn_failure failure = {0};
    sn_failure_keep(&failure, sn_chain_extend(filter, view, now));
    sn_marks marks;
    if ((failure.status == SEEN_ERR_FULL || failure.status == SEEN_ERR_UNSUPPORTED) &&
        store->ops->read_marks(store, &marks) == SEEN_OK && marks.at[SN_MADE] == 0) {
        (void)store->ops->destroy(store);
    }
    return sn_failure_restore(&failure);
}

/* The count at which a fixed filter's first layer is full. False positives are never counted, so at
 * a high error rate that is below the capacity. A filter that may not grow always takes as many new
 * items as its capacity says, as RedisBloom's does. */
static uint64_t count_when_full(const sn_root *root, const sn_view *view) {
    if (root->grows) {
        return 0;
    }
    /* While a clear is under way, the chain may lack its first layer. */
    sn_layer first = view->layers[0].level == 0 ? view->layers[0] : sn_plan_layer(root, 0, 0);
    uint64_t count = sn_count_at_capacity(&first.geometry, first.capacity);
    bool matters = first.capacity - count > first.capacity / 512;
    return matters && root->max_size != sn_layer_size(&first.geometry) ? count : first.capacity;
}

seen_status sn_native_open(const sn_location *location, const seen_options *options, sn_set **set) {
    sn_native *filter;
    seen_status status = sn_native_new(location, !(options->flags & SEEN_READ_ONLY), &filter);
    *set = (sn_set *)filter;
    SN_TRY(status);
    SN_TRY(find_or_create_root(filter, options));
    SN_TRY(sn_check_place(&filter->root, location));
    SN_TRY(sn_match_options(filter, options));
    sn_view view;
    sn_view_load(filter, &view);
    SN_TRY(sn_view_refresh(filter, &view, false));
    filter->cleared = view.marks.at[SN_CLEARED];
    bool existed = view.count > 0;
    if (!existed) {
        SN_TRY(finish_creation(filter, options, &view));
    }
    filter->full_count = count_when_full(&filter->root, &view);
    /* Whoever asks to create must not hear that a filter with lost shards is fine. */
    return existed && (options->flags & SEEN_CREATE) ? sn_check_whole(filter) : SEEN_OK;
}

static seen_status destroy(sn_native *filter) {
    sn_store *store = filter->store;
    const sn_place *place = filter->location->place;
    seen_status status = store->ops->open(store, &filter->root);
    bool may_have_orphans =
        status == SEEN_ERR_NOT_FOUND && place->client != NULL && !place->address.proxy;
    bool ours = status == SEEN_OK || status == SEEN_ERR_LOST ||
                (status == SEEN_ERR_FORMAT && !store->foreign);
    return ours || may_have_orphans ? store->ops->destroy(store) : status;
}

seen_status sn_native_drop(const sn_location *location) {
    sn_native *filter;
    seen_status status = sn_native_new(location, true, &filter);
    status = status == SEEN_OK ? destroy(filter) : status;
    sn_native_close(filter);
    return status;
}
