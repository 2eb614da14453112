/* The calls that take an address: opening, creating, dropping, listing and scanning. */
#include <stdlib.h>
#include <unistd.h>

#include "core/schedule.h"
#include "core/sizing.h"
#include "filter/filter.h"
#include "legacy/scan.h"
#include "util/error.h"
#include "util/system.h"

/* Another worker may create or drop the filter between any two of our steps. */
enum {
    OPEN_ATTEMPTS = 4
};

const char *seen_version(void) {
    return SEEN_VERSION;
}

static void free_handle(seen_filter *filter) {
    if (filter->store != NULL) {
        filter->store->ops->close(filter->store);
    }
    sn_java_close(filter->java);
    sn_scratch_free(&filter->scratch);
    sn_address_free(&filter->address);
    pthread_mutex_destroy(&filter->view_mutex);
    free(filter);
}

void seen_close(seen_filter *filter) {
    if (filter != NULL && filter->fallback != NULL) {
        free_handle(filter->fallback);
    }
    if (filter != NULL) {
        free_handle(filter);
    }
}

static seen_status parse_address(const char *text, const seen_options *options,
                                 sn_address *address) {
    return text != NULL ? sn_address_parse(text, options->password, address)
                        : sn_fail(SEEN_ERR_ARGUMENT, "the address is NULL");
}

static seen_status refuse_java(const sn_address *address) {
    return sn_fail(SEEN_ERR_UNSUPPORTED,
                   "%s has the Java layout, which can only add, check and be described",
                   address->display);
}

static seen_status new_handle(const char *address, const seen_options *options, bool may_be_java,
                              seen_filter **filter) {
    sn_address parsed;
    SN_TRY(parse_address(address, options, &parsed));
    seen_filter *fresh = calloc(1, sizeof *fresh);
    if (fresh == NULL) {
        sn_address_free(&parsed);
        return sn_out_of_memory();
    }
    fresh->address = parsed;
    fresh->process = getpid();
    fresh->read_only = options->flags & SEEN_READ_ONLY;
    pthread_mutex_init(&fresh->view_mutex, NULL);
    seen_status status = sn_random(&fresh->holder);
    if (status == SEEN_OK && parsed.java) {
        status = may_be_java ? SEEN_OK : refuse_java(&parsed);
    } else if (status == SEEN_OK) {
        status = (parsed.kind == SN_ADDRESS_REDIS ? sn_redis_store_new : sn_file_store_new)(
            &fresh->address, options, &fresh->store);
    }
    if (status != SEEN_OK) {
        seen_close(fresh);
        return status;
    }
    *filter = fresh;
    return SEEN_OK;
}

seen_status sn_filter_new(const char *address, const seen_options *options, seen_filter **filter) {
    return new_handle(address, options, false, filter);
}

seen_status sn_filter_ready(const seen_filter *filter, bool write) {
    SN_TRY(sn_filter_ready_or_java(filter, write));
    return filter->java != NULL ? refuse_java(&filter->address) : SEEN_OK;
}

seen_status sn_filter_ready_or_java(const seen_filter *filter, bool write) {
    if (filter == NULL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the filter is NULL");
    }
    /* A child shares its parent's sockets and file locks, so it could neither talk nor exclude. */
    if (filter->process != getpid()) {
        return sn_fail(SEEN_ERR_ARGUMENT, "%s was opened before a fork: open it again in the child",
                       filter->address.display);
    }
    if (write && filter->read_only) {
        return sn_fail(SEEN_ERR_ARGUMENT, "%s is open read-only", filter->address.display);
    }
    return SEEN_OK;
}

static seen_status create_root(seen_filter *filter, const seen_options *options) {
    sn_store *store = filter->store;
    SN_TRY(sn_root_from_options(options, &filter->root));
    SN_TRY(sn_random(&filter->root.id));
    sn_layer first = sn_plan_layer(&filter->root, 0, 0);
    SN_TRY(store->ops->check_room(store, sn_layer_size(&first.geometry)));
    return store->ops->create(store, &filter->root, false);
}

static seen_status find_or_create_root(seen_filter *filter, const seen_options *options) {
    sn_store *store = filter->store;
    seen_status status = store->ops->open(store, &filter->root);
    for (int attempt = 0; attempt < OPEN_ATTEMPTS; attempt++) {
        if (status != SEEN_ERR_NOT_FOUND || !(options->flags & SEEN_CREATE)) {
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
static seen_status finish_creation(seen_filter *filter, sn_view *view) {
    sn_store *store = filter->store;
    if (filter->read_only) {
        return sn_fail(SEEN_ERR_UNAVAILABLE,
                       "%s is still being created; if its creator died, any writer finishes it",
                       filter->address.display);
    }
    uint64_t now;
    SN_TRY(sn_filter_now(filter, &now));
    sn_failure failure = {0};
    sn_failure_keep(&failure, sn_chain_extend(filter, view, now));
    sn_marks marks;
    if ((failure.status == SEEN_ERR_FULL || failure.status == SEEN_ERR_UNSUPPORTED) &&
        store->ops->read_marks(store, &marks) == SEEN_OK && marks.at[SN_MADE] == 0) {
        (void)store->ops->destroy(store);
    }
    return sn_failure_restore(&failure);
}

static seen_status attach(seen_filter *filter, const seen_options *options) {
    if (filter->address.java) {
        return sn_java_open(&filter->address, options, &filter->java);
    }
    SN_TRY(find_or_create_root(filter, options));
    SN_TRY(sn_match_options(filter, options));
    sn_view view;
    sn_view_load(filter, &view);
    SN_TRY(sn_view_refresh(filter, &view, false));
    bool existed = view.count > 0;
    if (!existed) {
        SN_TRY(finish_creation(filter, &view));
    }
    filter->full_count = sn_count_at_capacity(&view.layers[0].geometry, view.layers[0].capacity);
    /* Whoever asks to create must not hear that a filter with lost shards is fine. */
    seen_info info = {.size = sizeof info};
    return existed && (options->flags & SEEN_CREATE)
               ? seen_inspect(filter, SEEN_DETAIL_COUNTS, &info, NULL, NULL)
               : SEEN_OK;
}

/* It gets no password of the main filter's, which may be for another server. */
static seen_status open_fallback(seen_filter *filter, const seen_options *main_options) {
    seen_options options = {
        .size = sizeof options, .flags = SEEN_READ_ONLY, .timeout_ms = main_options->timeout_ms};
    seen_status status = new_handle(main_options->fallback, &options, true, &filter->fallback);
    if (status == SEEN_OK) {
        status = attach(filter->fallback, &options);
    }
    return status == SEEN_OK ? SEEN_OK : sn_fail(status, "the fallback: %s", seen_last_error());
}

seen_status seen_open(const char *address, const seen_options *options, seen_filter **filter) {
    if (filter == NULL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the place for the handle is NULL");
    }
    *filter = NULL;
    seen_options checked;
    seen_filter *opened;
    SN_TRY(sn_read_options(options, &checked));
    SN_TRY(new_handle(address, &checked, true, &opened));
    /* The fallback comes first, so that a mistyped one creates nothing. */
    seen_status status = checked.fallback != NULL ? open_fallback(opened, &checked) : SEEN_OK;
    if (status == SEEN_OK) {
        status = attach(opened, &checked);
    }
    if (status != SEEN_OK) {
        seen_close(opened);
        return status;
    }
    *filter = opened;
    return SEEN_OK;
}

seen_status seen_drop(const char *address, const seen_options *options) {
    seen_options checked;
    seen_filter *filter;
    SN_TRY(sn_read_options(options, &checked));
    SN_TRY(sn_filter_new(address, &checked, &filter));
    sn_store *store = filter->store;
    seen_status status = store->ops->open(store, &filter->root);
    bool may_have_orphans = status == SEEN_ERR_NOT_FOUND &&
                            filter->address.kind == SN_ADDRESS_REDIS && !filter->address.proxy;
    if (status == SEEN_OK || status == SEEN_ERR_LOST || may_have_orphans ||
        (status == SEEN_ERR_FORMAT && !store->foreign)) {
        status = store->ops->destroy(store);
    }
    seen_close(filter);
    return status;
}

seen_status seen_list(const char *address, const seen_options *options, seen_name_fn each_name,
                      void *context) {
    seen_options checked;
    seen_filter *filter;
    SN_TRY(sn_read_options(options, &checked));
    SN_TRY(sn_filter_new(address, &checked, &filter));
    seen_status status;
    if (filter->address.kind != SN_ADDRESS_REDIS || each_name == NULL) {
        status = sn_fail(SEEN_ERR_ARGUMENT, "listing filters takes a Redis URL");
    } else {
        status = sn_redis_list(filter->store, each_name, context);
    }
    seen_close(filter);
    return status;
}

seen_status seen_scan(const char *address, const seen_options *options, seen_page_fn each_page,
                      void *context) {
    seen_options checked;
    sn_address parsed;
    if (each_page == NULL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the callback is NULL");
    }
    SN_TRY(sn_read_options(options, &checked));
    SN_TRY(parse_address(address, &checked, &parsed));
    seen_status status = sn_scan_key(&parsed, checked.timeout_ms, each_page, context);
    sn_address_free(&parsed);
    return status;
}
