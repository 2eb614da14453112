/* Emptying a filter while workers carry on. One that has not grown is zeroed in place. A chain only
 * goes forward, so one that has gets a first layer again, and all before that are retired. */
#include <stdlib.h>

#include "core/schedule.h"
#include "set/native/native.h"
#include "set/native/rollback.h"
#include "set/native/transfer.h"
#include "util/error.h"

static seen_status clear_shard(sn_transfer *t, const sn_layer *from, const sn_layer *to,
                               uint32_t shard) {
    (void)to;
    return t->from->store->ops->write_shard(t->from->store, from, shard, t->source, 0);
}

static seen_status clear_in_place(sn_native *filter) {
    sn_transfer t = {.from = filter};
    seen_status status = sn_transfer_begin(&t, 1);
    for (size_t i = 0; i < t.from_view.count && status == SEEN_OK; i++) {
        status = sn_each_shard(&t, &t.from_view.layers[i], NULL, clear_shard);
    }
    free(t.source);
    return status;
}

/* Any first layer that is appended from now on will do, but a worker may get a larger one in. */
static seen_status start_afresh(sn_native *filter, sn_view *view) {
    uint64_t made = view->marks.at[SN_MADE];
    for (int attempt = 0; attempt < SN_MAX_LAYERS; attempt++) {
        for (size_t i = 0; i < view->count; i++) {
            if (view->layers[i].number >= made && view->layers[i].level == 0) {
                return sn_chain_retire(filter, view, view->layers[i].number);
            }
        }
        /* This comes first, to make room on a store that is full. */
        SN_TRY(sn_chain_retire(filter, view, sn_last_layer(view)->number));
        uint64_t now;
        SN_TRY(sn_native_now(filter, &now));
        sn_layer first = sn_plan_layer(&filter->root, sn_present_generation(filter, view, now), 0);
        SN_TRY(sn_chain_append(filter, view, &first));
    }
    return sn_fail(SEEN_ERR_UNAVAILABLE, "%s keeps changing its layers", filter->location->display);
}

seen_status sn_native_clear(sn_native *filter) {
    SN_TRY(sn_announce_clear(filter, false));
    sn_view view;
    sn_view_load(filter, &view);
    SN_TRY(sn_view_refresh(filter, &view, true));
    /* A stalled handle that keeps bits of its own could bring them back to a zeroed layer. */
    bool as_made = filter->store->staleness_ms == 0 && view.count == 1 &&
                   view.layers[0].level == 0 &&
                   view.marks.at[SN_SWEPT] == view.marks.at[SN_RETIRED];
    SN_TRY(as_made ? clear_in_place(filter) : start_afresh(filter, &view));
    atomic_store(&filter->over_capacity, false);
    atomic_store(&filter->measured, SN_NOT_MEASURED);
    SN_TRY(sn_announce_clear(filter, true));
    sn_store_wait_for_handles(filter->store);
    return SEEN_OK;
}
