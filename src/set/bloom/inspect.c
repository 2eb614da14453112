/* Works out the figures of a seen_info: for each layer, and summed over the layers, of a filter
 * that exists or of one that is only planned. */
#include "set/bloom/inspect.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "core/schedule.h"
#include "core/sizing.h"
#include "place/probes.h"
#include "set/bloom/chain.h"
#include "set/stored/parameters.h"

/* ---- Figures that a filter and a plan share ---- */

/* The figures of one layer while it is empty. */
static seen_info layer_figures(const sn_root *root, const sn_layer *layer) {
    seen_info info = sn_root_figures(root);
    info.capacity = layer->capacity;
    info.error_rate = layer->error_rate;
    info.layers = 1;
    info.shards = layer->geometry.shards;
    info.bytes = sn_layer_size(&layer->geometry);
    info.expires_ms = root->window_ms != 0 ? sn_generation_expiry(root, layer->generation) : 0;
    return info;
}

/* Sets the fill and the error rate that a layer has when it holds this many items. */
static void set_fill_and_rate(seen_info *info, const sn_layer *layer, double items) {
    info->fill = sn_fill_from_items(&layer->geometry, items);
    info->current_error_rate = sn_error_rate(&layer->geometry, items);
    if (layer->fingerprint_width != 0) {
        info->current_error_rate += sn_collision_rate(layer->fingerprint_width, items);
    }
}

/* The total's fill is the mean over all bytes, and its error rate is the chance that any one layer
 * gives a false positive. */
static void add_to_total(seen_info *total, const seen_info *layer) {
    total->fill = (total->fill * (double)total->bytes + layer->fill * (double)layer->bytes) /
                  (double)(total->bytes + layer->bytes);
    total->current_error_rate += layer->current_error_rate * (1 - total->current_error_rate);
    total->layers++;
    total->shards += layer->shards;
    total->bytes += layer->bytes;
    total->items += layer->items;
}

/* Sets the count at which the filter will next grow, and the size of that step. `total` already has
 * the sums of the live `layers`, of which there is at least one. */
static void set_next_step(seen_info *total, const sn_root *root, const sn_layer *layers,
                          size_t count, uint64_t items_in_last) {
    const sn_layer *last = &layers[count - 1];
    total->next_step_items =
        total->items - items_in_last + sn_max(items_in_last, sn_items_when_full(root, last));
    sn_layer next;
    if (count < SN_MAX_LAYERS &&
        sn_next_layer(root, layers, count, last->generation, total->bytes, &next)) {
        total->next_step_bytes = sn_layer_size(&next.geometry);
    }
}

/* ---- What a filter holds ---- */

seen_status sn_sum_shards(sn_bloom *filter, const sn_layer *layer, bool count_bits,
                          sn_shard_state *sum) {
    sn_shard_state *states;
    SN_TRY(sn_survey_layer(filter, layer, count_bits, &states));
    *sum = (sn_shard_state){0};
    seen_status status = SEEN_OK;
    for (uint32_t shard = 0; shard < layer->geometry.shards && status == SEEN_OK; shard++) {
        if (states[shard].problem != NULL) {
            status = sn_store_lost_shard(filter->store, layer, shard, states[shard].problem);
        }
        sum->count += states[shard].count;
        sum->set_bits += states[shard].set_bits;
    }
    free(states);
    return status;
}

seen_status sn_generation_load(sn_bloom *filter, const sn_view *view, uint64_t generation,
                               sn_load *load) {
    *load = (sn_load){0};
    for (const sn_layer *layer = view->layers; layer < view->layers + view->count; layer++) {
        if (layer->generation == generation) {
            sn_shard_state sum;
            SN_TRY(sn_sum_shards(filter, layer, false, &sum));
            load->items += sum.count;
            load->error_rate += sn_layer_error_rate(layer, sum.count);
        }
    }
    return SEEN_OK;
}

/* Fills in a layer's items, fill and error rate, from its shards' counts or from its set bits. */
static seen_status measure_layer(sn_bloom *filter, const sn_layer *layer, bool count_bits,
                                 seen_info *info) {
    sn_shard_state sum;
    SN_TRY(sn_sum_shards(filter, layer, count_bits, &sum));
    info->items = sum.count;
    if (!count_bits) {
        set_fill_and_rate(info, layer, sn_items_from_count(&layer->geometry, info->items));
        return SEEN_OK;
    }
    double items = sn_items_from_bits(&layer->geometry, sum.set_bits);
    set_fill_and_rate(info, layer, items);
    /* An item that was a false positive is not counted, and past the capacity there are many. */
    if (layer->fingerprint_width == 0 &&
        info->items > sn_count_at_capacity(&layer->geometry, layer->capacity)) {
        info->items = sn_max(info->items, (uint64_t)items);
    }
    return SEEN_OK;
}

static bool is_overfull(const sn_bloom *filter, const sn_layer *layer, uint64_t items) {
    return items > (sn_is_fixed_layer(filter->root, layer) ? filter->full_count : layer->capacity);
}

seen_status sn_bloom_measure(sn_bloom *filter, seen_detail detail, seen_info *info,
                             seen_layer_fn each_layer, void *context) {
    bool asks_store = detail != SEEN_DETAIL_CACHED;
    sn_view view;
    if (asks_store) {
        SN_TRY(sn_view_get_live(filter, &view));
    } else {
        sn_view_get(filter, &view);
    }
    seen_info total = sn_root_figures(filter->root);
    total.path = sn_place_path(filter->set.location->place, asks_store);
    uint64_t items_in_last = 0;
    bool any_is_overfull = false;
    for (size_t i = 0; i < view.count; i++) {
        const sn_layer *layer = &view.layers[i];
        seen_info figures = layer_figures(filter->root, layer);
        figures.path = total.path;
        if (asks_store) {
            seen_status status = measure_layer(filter, layer, detail == SEEN_DETAIL_FILL, &figures);
            if (status == SEEN_ERR_LOST && sn_layer_was_retired(filter, layer)) {
                continue;
            }
            SN_TRY(status);
        }
        add_to_total(&total, &figures);
        items_in_last = figures.items;
        any_is_overfull |= is_overfull(filter, layer, figures.items);
        if (each_layer != NULL) {
            each_layer(context, &figures);
        }
    }
    if (asks_store && view.count > 0) {
        SN_TRY(sn_view_count_closed(filter, &view, view.count - 1));
        set_next_step(&total, filter->root, view.layers, view.count, items_in_last);
    }
    if (asks_store) {
        filter->over_capacity = any_is_overfull && total.current_error_rate > total.error_rate;
    }
    total.rollbacks = filter->watch.rollbacks;
    total.flags |= (total.rollbacks > 0 ? SEEN_INFO_ROLLED_BACK : 0) |
                   (filter->set.stored->created ? SEEN_INFO_CREATED : 0) |
                   (filter->over_capacity ? SEEN_INFO_OVER_CAPACITY : 0);
    *info = total;
    return SEEN_OK;
}

seen_status sn_bloom_check_shards(sn_bloom *filter) {
    seen_info info;
    return sn_bloom_measure(filter, SEEN_DETAIL_COUNTS, &info, NULL, NULL);
}

/* ---- How much more it can take ---- */

/* Returns how many items the layers that the max size still allows would hold. It appends those
 * layers to `view`, which is the caller's own. `bytes` is the filter's present size. */
static uint64_t items_in_future_layers(const sn_root *root, sn_view *view, uint64_t generation,
                                       uint64_t bytes) {
    uint64_t items = 0;
    while (view->count > 0 && view->count < SN_MAX_LAYERS &&
           sn_next_layer(root, view->layers, view->count, generation, bytes,
                         &view->layers[view->count])) {
        view->count++;
        items += sn_items_when_full(root, sn_last_layer(view));
        bytes += sn_layer_size(&sn_last_layer(view)->geometry);
    }
    return items;
}

/* Fails with SEEN_ERR_FULL, and says why, if the filter cannot get its next layer. */
static seen_status check_next_layer(sn_bloom *filter, const seen_info *info, uint64_t bytes) {
    if (bytes > 0) {
        return filter->store->ops->check_room(filter->store, bytes);
    }
    if (info->max_size > 0 && info->layers < SN_MAX_LAYERS) {
        return sn_fail(SEEN_ERR_FULL,
                       "it has reached its max size of %" PRIu64
                       " bytes; `seen copy --max-size` makes a copy with a larger one",
                       info->max_size);
    }
    return sn_fail(SEEN_ERR_FULL, "it has all the layers that it can have");
}

sn_room sn_bloom_room(sn_bloom *filter, const seen_info *info) {
    const sn_root *root = filter->root;
    sn_room room = {.max_items = info->next_step_items};
    if (info->layers == 0) {
        return room;
    }
    sn_view view;
    sn_view_get(filter, &view);
    /* If the counts cannot be read, the layers count as full. */
    (void)sn_view_count_closed(filter, &view, sn_max(view.count, 1) - 1);
    uint64_t now = 0; /* if the clock cannot be read, the last layer's generation is taken */
    (void)sn_stored_now(filter->set.stored, &now);
    uint64_t generation = sn_present_generation(filter, &view, now);
    room.next_layer_bytes = info->next_step_bytes;
    room.needs_layer_now = view.count > 0 && sn_last_layer(&view)->generation != generation;
    if (room.needs_layer_now) {
        sn_layer next;
        bool fits = sn_next_layer(root, view.layers, view.count, generation, info->bytes, &next);
        room.next_layer_bytes = fits ? sn_layer_size(&next.geometry) : 0;
        room.max_items = sn_max(info->items, 1); /* 0 would mean no limit */
    }
    if (check_next_layer(filter, info, room.next_layer_bytes) == SEEN_ERR_FULL) {
        sn_failure_keep(&room.refusal, SEEN_ERR_FULL);
    } else if (info->max_size > 0) {
        room.max_items += items_in_future_layers(root, &view, generation, info->bytes);
    } else {
        room.max_items = 0;
    }
    return room;
}

/* ---- What a planned filter would come to ---- */

/* With a window, this plans the layers of one generation, which gets two fifths of a window's
 * items, and counts those layers once for each live generation. */
seen_status sn_bloom_plan(const seen_options *options, const uint64_t *items, seen_info *info) {
    sn_root root;
    uint64_t all_items;
    SN_TRY(sn_start_plan(options, items, &root, &all_items));
    size_t generations = root.window_ms != 0 ? SN_LIVE_GENERATIONS : 1;
    uint64_t generation_items = root.window_ms != 0 ? all_items * 2 / 5 : all_items;
    sn_root one_generation = root;
    one_generation.max_size /= generations;

    seen_info total = sn_root_figures(&root);
    sn_layer layers[SN_MAX_LAYERS];
    size_t count = 0;
    uint64_t left = generation_items;
    uint64_t in_layer;
    do {
        sn_layer layer;
        if (count == SN_MAX_LAYERS / generations ||
            !sn_next_layer(&one_generation, layers, count, 0, total.bytes / generations, &layer)) {
            double placed = (double)(generation_items - left);
            return sn_fail(SEEN_ERR_FULL, "such a filter would be full at about %" PRIu64 " items",
                           (uint64_t)((double)all_items * placed / (double)generation_items));
        }
        layers[count++] = layer;
        in_layer = items != NULL ? sn_min(left, sn_items_when_full(&root, &layer)) : left;
        left -= in_layer;
        seen_info figures = layer_figures(&root, &layer);
        set_fill_and_rate(&figures, &layer, (double)in_layer);
        for (size_t i = 0; i < generations; i++) {
            add_to_total(&total, &figures);
        }
    } while (left > 0);
    total.items = all_items;
    set_next_step(&total, &root, layers, count, in_layer);
    *info = total;
    return SEEN_OK;
}
