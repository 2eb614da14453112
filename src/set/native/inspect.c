#include "set/native/inspect.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "core/sizing.h"
#include "place/probes.h"
#include "set/native/chain.h"
#include "set/native/figures.h"
#include "util/error.h"

seen_status sn_survey_layer(sn_native *filter, const sn_layer *layer, bool count_bits,
                            sn_shard_state **states) {
    *states = calloc(layer->geometry.shards, sizeof **states);
    if (*states == NULL) {
        return sn_out_of_memory();
    }
    seen_status status = filter->store->ops->survey(filter->store, layer, count_bits, *states);
    if (status != SEEN_OK) {
        free(*states);
        *states = NULL;
    }
    return status;
}

static seen_status measure_layer(sn_native *filter, const sn_layer *layer, bool count_bits,
                                 seen_info *info) {
    sn_shard_state *states;
    SN_TRY(sn_survey_layer(filter, layer, count_bits, &states));
    seen_status status = SEEN_OK;
    uint64_t set_bits = 0;
    for (uint32_t shard = 0; shard < layer->geometry.shards && status == SEEN_OK; shard++) {
        if (states[shard].problem != NULL) {
            status = sn_store_lost_shard(filter->store, layer, shard, states[shard].problem);
        }
        info->items += states[shard].count;
        set_bits += states[shard].set_bits;
    }
    free(states);
    if (count_bits) {
        double items = sn_items_from_bits(&layer->geometry, set_bits);
        sn_set_load(info, layer, items);
        /* The counts miss the false positives, of which there are many past capacity. */
        if (info->items > sn_count_at_capacity(&layer->geometry, layer->capacity)) {
            info->items = sn_max(info->items, (uint64_t)items);
        }
    } else {
        sn_set_load(info, layer, sn_items_from_count(&layer->geometry, info->items));
    }
    return status;
}

seen_status sn_native_describe(sn_set *set, seen_detail detail, seen_info *info,
                               seen_layer_fn each_layer, void *context) {
    sn_native *filter = (sn_native *)set;
    bool measure = detail != SEEN_DETAIL_CACHED;
    sn_view view;
    if (measure) {
        SN_TRY(sn_view_live(filter, &view));
    } else {
        sn_view_load(filter, &view);
    }
    seen_info total = sn_root_figures(&filter->root);
    total.path = sn_place_path(filter->location->place, measure);
    uint64_t items_in_last = 0;
    bool any_is_overfull = false;
    for (size_t i = 0; i < view.count; i++) {
        const sn_layer *layer = &view.layers[i];
        seen_info one = sn_layer_figures(&filter->root, layer);
        one.path = total.path;
        seen_status status =
            measure ? measure_layer(filter, layer, detail == SEEN_DETAIL_FILL, &one) : SEEN_OK;
        if (status == SEEN_ERR_LOST && sn_layer_retired(filter, layer)) {
            continue;
        }
        SN_TRY(status);
        sn_add_figures(&total, &one);
        items_in_last = one.items;
        any_is_overfull |= one.items > (sn_is_fixed_layer(&filter->root, layer) ? filter->full_count
                                                                                : layer->capacity);
        if (each_layer != NULL) {
            each_layer(context, &one);
        }
    }
    sn_set_next_step(&total, &filter->root, view.layers, measure ? view.count : 0, items_in_last);
    if (measure) {
        atomic_store(&filter->over_capacity,
                     any_is_overfull && total.current_error_rate > total.error_rate);
    }
    total.rollbacks = filter->rollbacks;
    total.flags |= (total.rollbacks > 0 ? SEEN_INFO_ROLLED_BACK : 0) |
                   (filter->created ? SEEN_INFO_CREATED : 0) |
                   (atomic_load(&filter->over_capacity) ? SEEN_INFO_OVER_CAPACITY : 0);
    *info = total;
    return SEEN_OK;
}

seen_status sn_check_whole(sn_native *filter) {
    seen_info info;
    return sn_native_describe(&filter->set, SEEN_DETAIL_COUNTS, &info, NULL, NULL);
}
