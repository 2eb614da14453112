/* The public calls on whole filters. A stored filter is its items, its queue and its stored
 * fallback. Each call here sees to the last two, and leaves the items to the set's table. */
#include "queue/whole.h"

#include <stdio.h>

#include "api/handles.h"
#include "api/structs.h"
#include "place/scan.h"
#include "set/fallback/fallback.h"
#include "set/mirror/mirror.h"
#include "util/error.h"

/* ---- On an open filter ---- */

seen_status seen_doctor(seen_filter *filter, int repair, seen_finding_fn report, void *context) {
    SN_TRY(sn_stored_filter_ready(filter, repair != 0));
    sn_reporter reporter = {report, context};
    SN_TRY(filter->own->ops->doctor(filter->own, repair != 0, &reporter));
    SN_TRY(sn_stored_doctor(filter->own->stored, &reporter));
    SN_TRY(sn_fallback_doctor(filter->own, &reporter));
    /* The handle of a fallback has no queue. */
    return filter->queue.backend != NULL
               ? sn_queue_doctor(filter->queue.backend, repair != 0, &reporter)
               : SEEN_OK;
}

seen_status seen_clear(seen_filter *filter) {
    SN_TRY(sn_stored_filter_ready(filter, true));
    SN_TRY(filter->queue.backend->ops->empty(filter->queue.backend));
    return filter->own->ops->clear(filter->own);
}

seen_status seen_merge(seen_filter *from, seen_filter *into, int force, seen_progress_fn progress,
                       void *context) {
    SN_TRY(sn_stored_filter_ready(from, false));
    SN_TRY(sn_stored_filter_ready(into, true));
    sn_fallback fallback;
    bool changes;
    SN_TRY(sn_fallback_after_merge(from->own, into->own, force != 0, &fallback, &changes));
    SN_TRY(from->own->ops->merge_into(from->own, into->own, force != 0,
                                      (sn_progress){progress, context}));
    return changes ? sn_fallback_write(into->own->stored, &fallback) : SEEN_OK;
}

seen_status seen_load(seen_filter *filter, seen_progress_fn progress, void *context) {
    SN_TRY(sn_filter_ready(filter, false));
    sn_set *own = filter->own;
    return own->ops->load != NULL ? own->ops->load(own, (sn_progress){progress, context}) : SEEN_OK;
}

seen_status seen_get_fallback(seen_filter *filter, char *address, size_t size, double *error_rate) {
    if (address == NULL || size == 0) {
        return sn_fail(SEEN_ERR_ARGUMENT, "there is no room for the address");
    }
    address[0] = '\0';
    sn_fallback record;
    SN_TRY(sn_filter_ready(filter, false));
    SN_TRY(sn_fallback_read_now(filter->own, &record));
    SN_TRY(sn_fallback_relocate(&filter->location, &filter->location, &record));
    (void)snprintf(address, size, "%s", record.address);
    return error_rate != NULL ? sn_fallback_error_rate(filter->set, error_rate) : SEEN_OK;
}

seen_status seen_remove_fallback(seen_filter *filter) {
    SN_TRY(sn_filter_ready(filter, true));
    sn_fallback record;
    seen_status status = sn_fallback_read_now(filter->own, &record);
    /* A record that is lost can be removed too. If the filter itself is lost, writing says so. */
    bool has_record = status == SEEN_ERR_LOST || (status == SEEN_OK && sn_has_fallback(&record));
    return has_record ? sn_fallback_write(filter->own->stored, &(sn_fallback){0}) : status;
}

/* ---- An address that is connected for one call ---- */

typedef struct target {
    seen_place *place;
    sn_location location;
} target;

/* These calls ignore the option `fallback`, even if it is mistyped. Call close_target even after a
 * failure. */
static seen_status open_target(target *self, const char *address, const seen_options *options) {
    *self = (target){0};
    seen_options checked;
    SN_TRY(sn_read_options(options, &checked));
    checked.fallback = NULL;
    checked.flags &= ~(uint32_t)SEEN_PROMOTE;
    SN_TRY(seen_connect(address, &checked, &self->place));
    return sn_locate(&self->place->shared, NULL, 0, &self->location);
}

/* Returns `status`. */
static seen_status close_target(target *self, seen_status status) {
    sn_location_free(&self->location);
    seen_disconnect(self->place);
    return status;
}

/* ---- Copying ---- */

/* What a copy is made from. */
typedef struct copy_source {
    sn_set *set;
    seen_status (*copy_items)(sn_set *set, sn_stored *to, sn_progress progress);
    uint64_t bytes;    /* how much `copy_items` will write */
    sn_backend *queue; /* or NULL, to copy no queue */
    sn_fallback fallback;
} copy_source;

/* The queue is copied before the items. An entry that is done meanwhile moves from the queue to the
 * filter, so in this order it cannot be missed in both. */
static seen_status fill_copy(copy_source *source, sn_stored *copy, sn_progress progress) {
    /* This comes first, so that a copy which cannot fit does not fill the store with its queue. */
    SN_TRY(copy->store->ops->check_room(copy->store, source->bytes));
    SN_TRY(sn_fallback_copy(source->set->location, &source->fallback, copy));
    if (source->queue != NULL) {
        SN_TRY(sn_queue_copy(source->queue, copy));
    }
    SN_TRY(source->copy_items(source->set, copy, progress));
    /* A Bloom filter's layers have become the base of a mirrored copy, which still needs its log.
     */
    return copy->root.mirrored ? sn_mirror_begin(copy) : SEEN_OK;
}

/* Builds the copy aside, and then publishes it at the address `to` in one step. */
static seen_status make_copy(copy_source *source, const char *to, const seen_options *options,
                             bool overwrite, sn_progress progress) {
    target destination;
    sn_stored *copy = NULL;
    seen_status status = open_target(&destination, to, options);
    if (status == SEEN_OK) {
        status = sn_stored_begin_copy(source->set->stored, source->bytes, &destination.location,
                                      options, overwrite, &copy);
    }
    if (status == SEEN_OK) {
        uint64_t id = copy->root.id;
        status = sn_stored_end_copy(copy, fill_copy(source, copy, progress), overwrite);
        if (source->queue != NULL || overwrite) {
            /* This deletes the queue of a filter that was replaced, or that of a failed copy. */
            sn_queue_sweep(&destination.location, id,
                           status == SEEN_OK ? SN_SWEEP_OTHERS : SN_SWEEP_OWN);
        }
    }
    return close_target(&destination, status);
}

seen_status seen_copy(seen_filter *from, const char *to, const seen_options *options, int overwrite,
                      seen_progress_fn progress, void *context) {
    seen_options checked;
    SN_TRY(sn_stored_filter_ready(from, false));
    SN_TRY(sn_read_options(options, &checked));
    copy_source source = {
        .set = from->own, .copy_items = from->own->ops->copy, .queue = from->queue.backend};
    SN_TRY(sn_fallback_read_now(from->own, &source.fallback));
    SN_TRY(from->own->ops->copy_size(from->own, &source.bytes));
    return make_copy(&source, to, &checked, overwrite != 0, (sn_progress){progress, context});
}

/* The store may have lost the filter, so this takes only what the handle has in its memory. */
seen_status seen_save_mirror(seen_filter *filter, const char *to) {
    SN_TRY(sn_filter_ready(filter, false));
    copy_source source = {.set = filter->own, .copy_items = filter->own->ops->copy_mirror};
    if (source.copy_items == NULL) {
        return sn_fail(SEEN_ERR_NOT_FOUND, "the filter is not mirrored");
    }
    SN_TRY(filter->own->ops->mirror_size(filter->own, &source.bytes));
    sn_fallback_last_read(filter->set, &source.fallback);
    seen_options mirrored = {.size = sizeof mirrored, .flags = SEEN_MIRRORED};
    return make_copy(&source, to, &mirrored, false, (sn_progress){0});
}

/* ---- Dropping, listing and scanning ---- */

static seen_status drop(const sn_location *location) {
    seen_status status = sn_stored_drop(location);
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
    target where;
    seen_status status = open_target(&where, address, options);
    return close_target(&where, status == SEEN_OK ? drop(&where.location) : status);
}

typedef struct name_callback {
    seen_name_fn each_name;
    void *context;
} name_callback;

/* Turns a page of names into one call of seen_list's callback for each name. */
static int pass_on_names(void *context, const seen_item *names, size_t count) {
    const name_callback *callback = context;
    for (size_t i = 0; i < count; i++) {
        callback->each_name(callback->context, names[i].data);
    }
    return 0;
}

seen_status seen_list(const char *address, const seen_options *options, seen_name_fn each_name,
                      void *context) {
    target where;
    seen_status status = open_target(&where, address, options);
    if (status == SEEN_OK && (where.place->shared.client == NULL || each_name == NULL)) {
        status = sn_fail(SEEN_ERR_ARGUMENT, "listing filters takes a Redis URL");
    }
    if (status == SEEN_OK) {
        status = sn_list_names(&where.place->shared, pass_on_names,
                               &(name_callback){each_name, context});
    }
    return close_target(&where, status);
}

seen_status seen_scan(const char *address, const seen_options *options, seen_page_fn each_page,
                      void *context) {
    if (each_page == NULL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the callback is NULL");
    }
    seen_options reading;
    SN_TRY(sn_read_options(options, &reading));
    reading.wait_replicas = 0;
    target where;
    seen_status status = open_target(&where, address, &reading);
    return close_target(
        &where, status == SEEN_OK ? sn_scan_members(&where.location, each_page, context) : status);
}
