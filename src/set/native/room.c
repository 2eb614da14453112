#include "set/native/room.h"

#include <inttypes.h>

#include "core/schedule.h"
#include "set/native/chain.h"

enum {
    NEARLY_FULL_PERCENT = 80
};

/* What the layers that max_size still allows would take. */
static uint64_t items_to_come(const sn_root *root, sn_view *view, uint64_t generation,
                              uint64_t bytes) {
    uint64_t items = 0;
    while (view->count > 0 && view->count < SN_MAX_LAYERS &&
           sn_next_layer(root, view->layers, view->count, generation, bytes,
                         &view->layers[view->count])) {
        view->count++;
        items += sn_layer_yield(root, sn_last_layer(view));
        bytes += sn_layer_size(&sn_last_layer(view)->geometry);
    }
    return items;
}

sn_room sn_measure_room(sn_native *filter, const seen_info *info) {
    const sn_root *root = &filter->root;
    sn_room room = {.max_items = info->next_step_items};
    if (info->layers == 0) {
        return room;
    }
    sn_view view;
    sn_view_load(filter, &view);
    uint64_t now = 0;
    (void)sn_native_now(filter, &now); /* without it, the last layer's generation stands */
    uint64_t generation = sn_present_generation(filter, &view, now);
    room.step_bytes = info->next_step_bytes;
    room.must_step = view.count > 0 && sn_last_layer(&view)->generation != generation;
    if (room.must_step) {
        sn_layer first;
        bool fits = sn_next_layer(root, view.layers, view.count, generation, info->bytes, &first);
        room.step_bytes = fits ? sn_layer_size(&first.geometry) : 0;
        room.max_items = info->items > 0 ? info->items : 1; /* as 0 is no bound */
    }
    seen_status status = SEEN_OK;
    if (room.step_bytes > 0) {
        status = filter->store->ops->check_room(filter->store, room.step_bytes);
    } else if (info->max_size > 0 && info->layers < SN_MAX_LAYERS) {
        status = sn_fail(SEEN_ERR_FULL,
                         "it has reached its max size of %" PRIu64
                         " bytes; `seen copy --max-size` makes a copy with a larger one",
                         info->max_size);
    } else {
        status = sn_fail(SEEN_ERR_FULL, "it has all the layers that it can have");
    }
    sn_failure_keep(&room.refusal, status == SEEN_ERR_FULL ? status : SEEN_OK);
    if (status != SEEN_ERR_FULL) {
        room.max_items = info->max_size > 0
                             ? room.max_items + items_to_come(root, &view, generation, info->bytes)
                             : 0;
    }
    return room;
}

void sn_report_room(sn_native *filter, const seen_info *info, bool last_is_full,
                    const sn_reporter *reporter) {
    if ((info->flags & SEEN_INFO_OVER_CAPACITY) != 0) {
        sn_report(reporter, SEEN_RISK, "capacity",
                  "an earlier release or a forced merge has overfilled it: it holds about %" PRIu64
                  " items, by an estimate from its bits, and its error rate is %.2g, not %.2g; "
                  "only a new filter can have the lower rate",
                  info->items, info->current_error_rate, info->error_rate);
    }
    sn_room room = sn_measure_room(filter, info);
    bool is_stuck = room.refusal.status != SEEN_OK;
    bool expects_growth = filter->root.grows || info->layers > 1;
    bool nearly_full =
        room.max_items > 0 && 100 * info->items >= NEARLY_FULL_PERCENT * room.max_items;
    if (is_stuck && (room.must_step || last_is_full)) {
        sn_report(reporter, SEEN_BROKEN, "growth", "it is full, and refuses new items: %s",
                  room.refusal.message);
    } else if (nearly_full || (is_stuck && room.step_bytes > 0 && expects_growth)) {
        sn_report(reporter, SEEN_RISK, "growth",
                  "it has %" PRIu64 " items, and will refuse new ones from about %" PRIu64 ": %s",
                  info->items, room.max_items,
                  is_stuck ? room.refusal.message
                           : "`seen copy --max-size` makes a copy with a larger max size");
    } else if (room.max_items > 0) {
        sn_report(reporter, SEEN_FINE, "growth",
                  "it has %" PRIu64 " items, and room for about %" PRIu64, info->items,
                  room.max_items);
    }
}
