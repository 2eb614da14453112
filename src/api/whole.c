/* The public calls on whole filters. */
#include "queue/whole.h"
#include "api/handles.h"
#include "api/structs.h"
#include "place/names.h"
#include "place/scan.h"
#include "set/fallback/fallback.h"
#include "set/mirror/mirror.h"
#include "set/native/native.h"
#include "set/native/state.h"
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
    SN_TRY(sn_fallback_doctor(sn_filter_alone(filter), &reporter));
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
    sn_fallback fallback;
    bool changes;
    SN_TRY(sn_fallback_after_merge(sn_filter_alone(from), sn_filter_alone(into), force != 0,
                                   &fallback, &changes));
    SN_TRY(sn_native_merge(source, sum, force != 0, progress, context));
    return changes ? sn_fallback_write(sum, &fallback) : SEEN_OK;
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

/* What a copy takes along beside the bits. */
typedef struct belongings {
    const sn_location *from;
    sn_shelf *queue; /* or NULL */
    sn_fallback fallback;
    uint64_t id; /* the copy's, once it has one */
} belongings;

static seen_status copy_belongings(void *context, sn_native *to) {
    belongings *self = context;
    self->id = to->root.id;
    if (sn_has_fallback(&self->fallback)) {
        /* The copy would replace the only filter that has the fallback's items. */
        if (sn_fallback_is_at(&self->fallback, self->from, to->location)) {
            return sn_fail(
                SEEN_ERR_ARGUMENT,
                "cannot copy %s over its own fallback; `seen fallback --remove` comes first",
                self->from->display);
        }
        SN_TRY(sn_fallback_transfer(self->from, to->location, &self->fallback));
        SN_TRY(sn_fallback_write(to, &self->fallback));
    }
    return self->queue != NULL ? sn_queue_copy(self->queue, to->location, self->id) : SEEN_OK;
}

seen_status seen_copy(seen_filter *from, const char *to, const seen_options *options, int overwrite,
                      seen_progress_fn progress, void *context) {
    sn_native *source;
    seen_options checked;
    SN_TRY(layers_of(from, false, &source));
    SN_TRY(sn_read_options(options, &checked));
    belongings rest = {.from = &from->location, .queue = from->queue.shelf};
    SN_TRY(sn_fallback_read_now(from->alone, &rest.fallback));
    target at;
    seen_status status = open_target(&at, to, &checked);
    if (status == SEEN_OK) {
        sn_copy_plan plan = {overwrite != 0, progress, context, copy_belongings, &rest};
        status = sn_native_copy(source, &at.location, &checked, &plan);
        sn_queue_sweep(&at.location, rest.id, status == SEEN_OK ? SN_SWEEP_OTHERS : SN_SWEEP_OWN);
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
        belongings rest = {.from = &filter->location};
        sn_fallback_last_read(filter->set, &rest.fallback);
        status = sn_mirror_save(filter->set->ops->layers(filter->set), &at.location,
                                &(sn_copy_plan){.carry = copy_belongings, .load = &rest});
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
