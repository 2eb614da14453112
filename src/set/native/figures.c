#include "set/native/figures.h"

#include "core/bytes.h"
#include "core/schedule.h"
#include "core/sizing.h"

seen_info sn_root_figures(const sn_root *root) {
    return (seen_info){.size = sizeof(seen_info),
                       .flags = (root->grows ? SEEN_INFO_GROWS : 0) |
                                (root->mirrored ? SEEN_INFO_MIRRORED : 0),
                       .capacity = root->capacity,
                       .error_rate = root->error_rate,
                       .window_ms = root->window_ms,
                       .max_size = root->max_size,
                       .type = root->type,
                       .id = root->id,
                       .expansion = root->expansion,
                       .path = ""};
}

seen_info sn_layer_figures(const sn_root *root, const sn_layer *layer) {
    seen_info info = sn_root_figures(root);
    info.capacity = layer->capacity;
    info.error_rate = layer->error_rate;
    info.layers = 1;
    info.shards = layer->geometry.shards;
    info.bytes = sn_layer_size(&layer->geometry);
    info.expires_ms = root->window_ms != 0 ? sn_generation_expiry(root, layer->generation) : 0;
    return info;
}

void sn_set_load(seen_info *info, const sn_layer *layer, double items) {
    info->fill = sn_fill_from_items(&layer->geometry, items);
    info->current_error_rate = sn_error_rate(&layer->geometry, items);
}

void sn_add_figures(seen_info *total, const seen_info *layer) {
    total->fill = (total->fill * (double)total->bytes + layer->fill * (double)layer->bytes) /
                  (double)(total->bytes + layer->bytes);
    total->current_error_rate += layer->current_error_rate * (1 - total->current_error_rate);
    total->layers++;
    total->shards += layer->shards;
    total->bytes += layer->bytes;
    total->items += layer->items;
}

void sn_set_next_step(seen_info *total, const sn_root *root, const sn_layer *layers, size_t count,
                      uint64_t items_in_last) {
    if (count == 0) {
        return;
    }
    const sn_layer *last = &layers[count - 1];
    total->next_step_items =
        total->items - items_in_last + sn_max(items_in_last, sn_layer_yield(root, last));
    sn_layer next;
    if (count < SN_MAX_LAYERS &&
        sn_next_layer(root, layers, count, last->generation, total->bytes, &next)) {
        total->next_step_bytes = sn_layer_size(&next.geometry);
    }
}
