#include "core/schedule.h"

#include "core/bytes.h"
#include "core/sizing.h"

/* Racing workers may overfill a layer by an item each, which must stay a small part of it. */
enum {
    SMALLEST_GROWING_LAYER = 1024
};
/* Each layer costs a lookup, so small ones quadruple; large ones double, to spare memory. */
enum {
    QUADRUPLE_BELOW = 32000000
};
/* Each level's share of the error rate against the one before: half a bit more an item. */
static const double tightening = 0.8;

uint64_t sn_generation_capacity(const sn_root *root) {
    return root->window_ms != 0 ? root->capacity * 2 / 5 : root->capacity;
}

static uint64_t level_capacity(const sn_root *root, uint32_t level) {
    uint64_t capacity = sn_max(sn_generation_capacity(root), SMALLEST_GROWING_LAYER);
    if (level == 0 || root->window_ms != 0) {
        /* A layer is full when its fullest shard is, which must not come before the capacity. */
        capacity += capacity / 16;
    }
    if (level > 0 && root->window_ms != 0) {
        /* Busy hours are usual, so the first step only makes room for the rest of the window. */
        capacity += capacity / 2;
        level--;
    }
    for (uint32_t i = 0; i < level && capacity < SN_MAX_CAPACITY; i++) {
        capacity *= capacity < QUADRUPLE_BELOW ? 4 : 2;
    }
    return sn_min(capacity, SN_MAX_CAPACITY);
}

static double level_share(const sn_root *root, uint32_t level) {
    double share = 1;
    if (root->window_ms != 0) {
        /* A generation seldom grows, so its first level gets half of the generation's share. */
        share = 0.5 / SN_LIVE_GENERATIONS;
        if (level == 0) {
            return share;
        }
        level--;
    }
    share *= 1 - tightening;
    for (uint32_t i = 0; i < level; i++) {
        share *= tightening;
    }
    return share;
}

sn_layer sn_plan_layer(const sn_root *root, uint64_t generation, uint32_t level) {
    sn_layer layer = {.generation = generation,
                      .level = level,
                      .capacity = root->capacity,
                      .error_rate = root->error_rate};
    if (root->grows) {
        layer.capacity = level_capacity(root, level);
        layer.error_rate *= level_share(root, level);
    }
    layer.geometry = sn_size_layer(layer.capacity, layer.error_rate);
    return layer;
}

bool sn_shrink_layer(sn_layer *layer, uint64_t bytes) {
    uint64_t least = sn_max(layer->capacity / 32, SMALLEST_GROWING_LAYER);
    while (sn_layer_size(&layer->geometry) > bytes) {
        layer->capacity -= layer->capacity / 8;
        if (layer->capacity < least) {
            return false;
        }
        layer->geometry = sn_size_layer(layer->capacity, layer->error_rate);
    }
    return true;
}

/* A generation takes items for 0.4 windows and is kept for 1.05 more. So an item is remembered for
 * 1.05 to 1.45 windows, which leaves 0.05 for skew at each end, and four generations are live. */
static uint64_t generation_length(const sn_root *root) {
    return root->window_ms * 2 / 5;
}

uint64_t sn_skew_tolerance(const sn_root *root) {
    return root->window_ms / 20;
}

uint64_t sn_generation_at(const sn_root *root, uint64_t now) {
    return root->window_ms == 0 ? 0 : now / generation_length(root);
}

uint64_t sn_generation_start(const sn_root *root, uint64_t generation) {
    return generation * generation_length(root);
}

uint64_t sn_generation_expiry(const sn_root *root, uint64_t generation) {
    if (root->window_ms == 0) {
        return UINT64_MAX;
    }
    return sn_generation_start(root, generation + 1) + root->window_ms + sn_skew_tolerance(root);
}
