/* What a filter holds, and what one would cost. */
#include <stdlib.h>

#include "core/bytes.h"
#include "core/schedule.h"
#include "core/sizing.h"
#include "filter/filter.h"
#include "util/error.h"

seen_status sn_survey_layer(seen_filter *filter, const sn_layer *layer, bool count_bits,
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

seen_status sn_view_live(seen_filter *filter, sn_view *view) {
    uint64_t now;
    sn_view_load(filter, view);
    SN_TRY(sn_view_refresh(filter, view, false));
    SN_TRY(sn_filter_now(filter, &now));
    view->count = sn_live_layers(filter, view, now, view->layers);
    return SEEN_OK;
}

static seen_status check_info(const seen_info *info) {
    if (info == NULL || info->size < offsetof(seen_info, capacity) || info->size > 4096) {
        return sn_fail(SEEN_ERR_ARGUMENT, "set info.size to sizeof(seen_info)");
    }
    return SEEN_OK;
}

/* Fills the caller's struct, whatever its version. */
static void deliver(seen_info *info, seen_info result) {
    result.size = info->size;
    memset(info, 0, result.size);
    memcpy(info, &result, sn_min(result.size, sizeof result));
}

static seen_info describe_root(const sn_root *root) {
    return (seen_info){.size = sizeof(seen_info),
                       .flags = root->grows ? SEEN_INFO_GROWS : 0,
                       .capacity = root->capacity,
                       .error_rate = root->error_rate,
                       .window_ms = root->window_ms,
                       .max_size = root->max_size,
                       .type = root->type,
                       .id = root->id,
                       .path = ""};
}

static seen_info describe_layer(const sn_root *root, const sn_layer *layer) {
    seen_info info = describe_root(root);
    info.capacity = layer->capacity;
    info.error_rate = layer->error_rate;
    info.layers = 1;
    info.shards = layer->geometry.shards;
    info.bytes = sn_layer_size(&layer->geometry);
    info.expires_ms = root->window_ms != 0 ? sn_generation_expiry(root, layer->generation) : 0;
    return info;
}

static void set_load(seen_info *info, const sn_layer *layer, double items) {
    info->fill = sn_fill_from_items(&layer->geometry, items);
    info->current_error_rate = sn_error_rate(&layer->geometry, items);
}

static void add_layer(seen_info *total, const seen_info *layer) {
    total->fill = (total->fill * (double)total->bytes + layer->fill * (double)layer->bytes) /
                  (double)(total->bytes + layer->bytes);
    total->current_error_rate += layer->current_error_rate * (1 - total->current_error_rate);
    total->layers++;
    total->shards += layer->shards;
    total->bytes += layer->bytes;
    total->items += layer->items;
}

static seen_status measure_layer(seen_filter *filter, const sn_layer *layer, bool count_bits,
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
        set_load(info, layer, items);
        /* The counts miss the false positives, of which there are many past capacity. */
        if (info->items > sn_count_at_capacity(&layer->geometry, layer->capacity)) {
            info->items = sn_max(info->items, (uint64_t)items);
        }
    }
    return status;
}

static seen_status inspect_java(sn_java *java, bool measure, seen_info *info,
                                seen_layer_fn each_layer, void *context) {
    seen_info only;
    SN_TRY(sn_java_describe(java, measure, &only));
    if (each_layer != NULL) {
        each_layer(context, &only);
    }
    deliver(info, only);
    return SEEN_OK;
}

seen_status seen_inspect(seen_filter *filter, seen_detail detail, seen_info *info,
                         seen_layer_fn each_layer, void *context) {
    SN_TRY(check_info(info));
    SN_TRY(sn_filter_ready_or_java(filter, false));
    if ((unsigned)detail > SEEN_DETAIL_FILL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the detail is not a seen_detail");
    }
    bool measure = detail != SEEN_DETAIL_CACHED;
    if (filter->java != NULL) {
        return inspect_java(filter->java, measure, info, each_layer, context);
    }
    sn_view view;
    if (measure) {
        SN_TRY(sn_view_live(filter, &view));
    } else {
        sn_view_load(filter, &view);
    }
    seen_info total = describe_root(&filter->root);
    total.path = filter->store->ops->path(filter->store, measure);
    for (size_t i = 0; i < view.count; i++) {
        const sn_layer *layer = &view.layers[i];
        seen_info one = describe_layer(&filter->root, layer);
        one.path = total.path;
        seen_status status =
            measure ? measure_layer(filter, layer, detail == SEEN_DETAIL_FILL, &one) : SEEN_OK;
        if (status == SEEN_ERR_LOST && sn_layer_retired(filter, layer)) {
            continue;
        }
        SN_TRY(status);
        add_layer(&total, &one);
        if (each_layer != NULL) {
            each_layer(context, &one);
        }
    }
    if (measure && !filter->root.grows) {
        atomic_store(&filter->over_capacity, total.items > filter->full_count);
    }
    total.flags |= (filter->created ? SEEN_INFO_CREATED : 0) |
                   (atomic_load(&filter->over_capacity) ? SEEN_INFO_OVER_CAPACITY : 0);
    deliver(info, total);
    return SEEN_OK;
}

seen_status seen_plan(const seen_options *options, seen_info *info) {
    seen_options checked;
    sn_root root;
    SN_TRY(check_info(info));
    SN_TRY(sn_read_options(options, &checked));
    SN_TRY(sn_root_from_options(&checked, &root));
    sn_layer layer = sn_plan_layer(&root, 0, 0);
    seen_info one = describe_layer(&root, &layer);
    one.items = root.window_ms != 0 ? sn_generation_capacity(&root) : root.capacity;
    set_load(&one, &layer, (double)one.items);
    seen_info total = describe_root(&root);
    for (int i = 0; i < (root.window_ms != 0 ? SN_LIVE_GENERATIONS : 1); i++) {
        add_layer(&total, &one);
    }
    total.items = root.capacity;
    deliver(info, total);
    return SEEN_OK;
}
