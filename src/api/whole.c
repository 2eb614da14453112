/* The public calls on whole filters. */
#include "queue/whole.h"
#include "api/handles.h"
#include "api/structs.h"
#include "place/names.h"
#include "place/scan.h"
#include "set/mirror/mirror.h"
#include "set/native/native.h"
#include "util/error.h"

const char *seen_version(void) {
    return SEEN_VERSION;
}

static seen_status plan(const seen_options *options, const uint64_t *items, seen_info *info) {
    seen_options checked;
    seen_info ours;
    SN_TRY(sn_check_struct(info, "info", "seen_info"));
    SN_TRY(sn_read_options(options, &checked));
    SN_TRY(sn_native_plan(&checked, items, &ours));
    sn_mirror_plan(&ours);
    sn_deliver_struct(info, &ours, sizeof ours);
    return SEEN_OK;
}

seen_status seen_plan(const seen_options *options, seen_info *info) {
    return plan(options, NULL, info);
}

seen_status seen_plan_items(const seen_options *options, uint64_t items, seen_info *info) {
    return plan(options, &items, info);
}

static seen_status layers_of(seen_filter *filter, bool write, sn_native **layers) {
    SN_TRY(sn_filter_ready(filter, write));
    *layers = filter->set->ops->layers(filter->set);
    return *layers != NULL ? SEEN_OK : sn_foreign_cannot(&filter->location);
}

seen_status seen_doctor(seen_filter *filter, int repair, seen_finding_fn report, void *context) {
    sn_native *layers;
    SN_TRY(layers_of(filter, repair != 0, &layers));
    sn_reporter reporter = {report, context};
    SN_TRY(sn_native_doctor(layers, repair != 0, reporter));
    return filter->queue.shelf != NULL ? sn_queue_doctor(filter->queue.shelf, &reporter) : SEEN_OK;
}

seen_status seen_clear(seen_filter *filter) {
    sn_native *layers;
    SN_TRY(layers_of(filter, true, &layers));
    SN_TRY(filter->queue.shelf->ops->empty(filter->queue.shelf));
    return sn_native_clear(layers);
}

seen_status seen_merge(seen_filter *from, seen_filter *into, int force, seen_progress_fn progress,
                       void *context) {
    sn_native *source;
    sn_native *sum;
    SN_TRY(layers_of(from, false, &source));
    SN_TRY(layers_of(into, true, &sum));
    return sn_native_merge(source, sum, force != 0, progress, context);
}

/* An address that one call uses. */
typedef struct target {
    seen_place *place;
    sn_location location;
} target;

static seen_status open_target(target *at, const char *address, const seen_options *options) {
    *at = (target){0};
    seen_options alone; /* these calls ignore a fallback, even a mistyped one */
    SN_TRY(sn_read_options(options, &alone));
    alone.fallback = NULL;
    alone.flags &= ~(uint32_t)SEEN_PROMOTE;
    SN_TRY(seen_connect(address, &alone, &at->place));
    return sn_locate(&at->place->shared, NULL, 0, &at->location);
}

static seen_status close_target(target *at, seen_status status) {
    sn_location_free(&at->location);
    seen_disconnect(at->place);
    return status;
}

typedef struct queue_copy {
    sn_shelf *from;
    const sn_location *to;
    uint64_t id; /* the copy's, once it has one */
} queue_copy;

static seen_status copy_queue(void *context, uint64_t id) {
    queue_copy *copy = context;
    copy->id = id;
    return copy->from != NULL ? sn_queue_copy(copy->from, copy->to, id) : SEEN_OK;
}

seen_status seen_copy(seen_filter *from, const char *to, const seen_options *options, int overwrite,
                      seen_progress_fn progress, void *context) {
    sn_native *source;
    seen_options checked;
    SN_TRY(layers_of(from, false, &source));
    SN_TRY(sn_read_options(options, &checked));
    target at;
    seen_status status = open_target(&at, to, &checked);
    if (status == SEEN_OK) {
        queue_copy queue = {from->queue.shelf, &at.location, 0};
        sn_copy_plan plan = {overwrite != 0, progress, context, copy_queue, &queue};
        status = sn_native_copy(source, &at.location, &checked, &plan);
        sn_queue_sweep(&at.location, queue.id, status == SEEN_OK ? SN_SWEEP_OTHERS : SN_SWEEP_OWN);
    }
    return close_target(&at, status);
}

seen_status seen_load(seen_filter *filter, seen_progress_fn progress, void *context) {
    SN_TRY(sn_filter_ready(filter, false));
    return sn_mirror_load(filter->set->ops->layers(filter->set), progress, context);
}

seen_status seen_save_mirror(seen_filter *filter, const char *to) {
    SN_TRY(sn_filter_ready(filter, false));
    target at;
    seen_status status = open_target(&at, to, NULL);
    if (status == SEEN_OK) {
        status = sn_mirror_save(filter->set->ops->layers(filter->set), &at.location);
    }
    return close_target(&at, status);
}

static seen_status drop(const sn_location *location) {
    seen_status status = sn_native_drop(location);
    if (status == SEEN_OK || status == SEEN_ERR_NOT_FOUND) {
        sn_queue_sweep(location, 0, SN_SWEEP_ALL);
    }
    return status;
}

seen_status seen_drop_in(seen_place *place, const char *name, size_t size) {
    SN_TRY(sn_place_ready(place));
    sn_location location;
    seen_status status = sn_locate(&place->shared, name, size, &location);
    status = status == SEEN_OK ? drop(&location) : status;
    sn_location_free(&location);
    return status;
}

seen_status seen_drop(const char *address, const seen_options *options) {
    target at;
    seen_status status = open_target(&at, address, options);
    return close_target(&at, status == SEEN_OK ? drop(&at.location) : status);
}

typedef struct name_taker {
    seen_name_fn take;
    void *context;
} name_taker;

static int give_names(void *context, const seen_item *names, size_t count) {
    const name_taker *taker = context;
    for (size_t i = 0; i < count; i++) {
        taker->take(taker->context, names[i].data);
    }
    return 0;
}

seen_status seen_list(const char *address, const seen_options *options, seen_name_fn each_name,
                      void *context) {
    target at;
    seen_status status = open_target(&at, address, options);
    if (status == SEEN_OK && (at.place->shared.client == NULL || each_name == NULL)) {
        status = sn_fail(SEEN_ERR_ARGUMENT, "listing filters takes a Redis URL");
    }
    if (status == SEEN_OK) {
        status = sn_list_names(&at.place->shared, give_names, &(name_taker){each_name, context});
    }
    return close_target(&at, status);
}

seen_status seen_scan(const char *address, const seen_options *options, seen_page_fn each_page,
                      void *context) {
    if (each_page == NULL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the callback is NULL");
    }
    seen_options reading;
    SN_TRY(sn_read_options(options, &reading));
    reading.wait_replicas = 0;
    target at;
    seen_status status = open_target(&at, address, &reading);
    return close_target(&at, status == SEEN_OK ? sn_scan_members(&at.location, each_page, context)
                                               : status);
}
