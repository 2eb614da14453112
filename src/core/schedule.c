/* Sizes each layer of a chain. There are two sets of steps:
 *
 *   - Format version 1 sizes a layer by its level alone, in large steps. It gives every filter's
 *     first layer, and the later layers of a filter that release 1.0 made.
 *   - Later versions size a layer by the layers before it, in small steps, which leave less room
 *     unused. They can therefore continue any chain. */
#include "core/schedule.h"

#include <math.h>

#include "core/bytes.h"
#include "core/sizing.h"

/* Racing workers may overfill a layer by an item each, which must stay a small part of it. */
enum {
    SMALLEST_GROWING_LAYER = 1024,
    SMALLEST_STEP = 400
};

/* ---- The steps of version 1 ---- */

/* Each layer costs a lookup, so small layers quadruple. Large layers double, to spare memory. */
enum {
    QUADRUPLE_BELOW = 32000000
};
/* Each level's error rate is this times that of the level before, which costs half a bit an
 * item. */
static const double tightening = 0.8;

/* The items that one generation gets, if a window's items arrive at an even pace. */
static uint64_t generation_capacity(const sn_root *root) {
    return root->window_ms != 0 ? root->capacity * 2 / 5 : root->capacity;
}

static uint64_t level_capacity(const sn_root *root, uint32_t level) {
    uint64_t capacity = sn_max(generation_capacity(root), SMALLEST_GROWING_LAYER);
    if (level == 0 || root->window_ms != 0) {
        /* A layer is full when its fullest shard is, which must not come before the capacity. */
        capacity += capacity / 16;
    }
    if (level > 0 && root->window_ms != 0) {
        /* Busy hours are usual, so the first step only makes room for the rest of the window. */
        capacity += capacity / 2;
        level--;
    }
    for (uint32_t i = 0; i < level && capacity < SEEN_MAX_CAPACITY; i++) {
        capacity *= capacity < QUADRUPLE_BELOW ? 4 : 2;
    }
    return sn_min(capacity, SEEN_MAX_CAPACITY);
}

/* The fraction of the filter's error rate that a level gets. Over all levels and all live
 * generations, these fractions sum to less than 1. */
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

sn_layer sn_version_1_layer(const sn_root *root, uint64_t generation, uint32_t level) {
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

/* ---- The steps of later versions ---- */

double sn_generation_error_limit(const sn_root *root) {
    return root->error_rate / (root->window_ms != 0 ? SN_LIVE_GENERATIONS : 1);
}

double sn_generation_error_rate(const sn_root *root) {
    return root->grows ? sn_generation_error_limit(root) : root->error_rate * (1 - SN_RATE_MARGIN);
}

double sn_layer_error_rate(const sn_layer *layer, uint64_t count) {
    if (layer->fingerprint_width == 0) {
        return sn_error_rate(&layer->geometry, sn_items_from_count(&layer->geometry, count));
    }
    /* A fingerprint layer is filled one shard after another. So if a merge has stopped halfway,
     * half of the shards have their whole error rate. */
    double when_full = (double)sn_max(count, layer->capacity);
    return sn_error_rate(&layer->geometry, when_full) * (double)count / when_full +
           sn_collision_rate(layer->fingerprint_width, (double)count);
}

double sn_layer_share(const sn_root *root, const sn_layer *layer) {
    return sn_is_fixed_layer(root, layer) ? 0 : layer->error_rate;
}

/* Sums over the layers that one generation has so far. */
typedef struct totals {
    uint32_t next_level;
    uint64_t capacity;
    uint64_t last_capacity;
    double error_rate;
    double least_error_rate;
} totals;

static totals sum_generation(const sn_root *root, const sn_layer *layers, size_t count,
                             uint64_t generation) {
    totals sum = {.least_error_rate = sn_generation_error_rate(root)};
    for (const sn_layer *layer = layers; layer < layers + count; layer++) {
        if (layer->generation == generation) {
            sum.next_level = (uint32_t)sn_max(sum.next_level, layer->level + 1);
            sum.capacity += layer->capacity;
            sum.last_capacity = layer->capacity;
            sum.error_rate += sn_layer_share(root, layer);
            sum.least_error_rate = fmin(sum.least_error_rate, layer->error_rate);
        }
    }
    return sum;
}

static uint64_t step_capacity(const sn_root *root, const totals *before) {
    if (root->expansion != 0) {
        return before->last_capacity * root->expansion;
    }
    /* Four generations are live, so each must make do with few layers. */
    if (root->window_ms != 0) {
        return before->capacity + (before->next_level == 1 ? before->capacity / 2 : 0);
    }
    /* Small layers take more bits for each item, so a small filter grows by a smaller fraction. */
    if (before->capacity < 30000) {
        return sn_max(before->capacity / 3, SMALLEST_STEP);
    }
    return before->capacity < 1000000 ? before->capacity * 2 / 5 : before->capacity / 2;
}

/* A layer takes a tenth of the error rate that is left, or a fifth with a window. */
static double step_share(const sn_root *root) {
    return root->window_ms != 0 ? 0.2 : 0.1;
}

static sn_layer step_layer(const sn_root *root, const totals *before, uint64_t generation,
                           uint64_t capacity, double error_rate) {
    sn_layer layer = {.generation = generation,
                      .level = (uint32_t)sn_min(before->next_level, SN_MAX_LEVEL),
                      .capacity = sn_min(capacity, SEEN_MAX_CAPACITY),
                      .error_rate = error_rate};
    layer.geometry = root->expansion != 0
                         ? sn_size_layer(layer.capacity, layer.error_rate)
                         : sn_size_compact_layer(&layer.capacity, layer.error_rate);
    return layer;
}

/* A forced merge may have used up the whole rate, so what is left counts as at least the lowest
 * rate of any layer. */
static sn_layer next_step(const sn_root *root, const totals *before, uint64_t generation) {
    double left =
        fmax(sn_generation_error_rate(root) - before->error_rate, before->least_error_rate);
    return step_layer(root, before, generation, step_capacity(root, before),
                      left * step_share(root));
}

/* ---- Fingerprint layers ---- */

bool sn_has_fingerprint_layer(const sn_layer *layers, size_t count, uint64_t generation) {
    for (size_t i = 0; i < count; i++) {
        if (layers[i].fingerprint_width != 0 && layers[i].generation == generation) {
            return true;
        }
    }
    return false;
}

double sn_collision_rate(uint32_t width, double items) {
    return ldexp(items, -(int)width);
}

/* A chain's layers together take under 1% more than the error rate in this way. */
double sn_least_error_rate_left(const sn_root *root) {
    return sn_generation_error_limit(root) / 4096;
}

/* Fingerprints that are all of a generation's items take half of what is left, and fewer take less
 * in proportion, since a lower rate costs a small layer little. A fixed filter counts its capacity
 * as its items, so that it keeps a share for those that are to come. */
sn_layer sn_fingerprint_layer(const sn_root *root, uint32_t width, uint64_t items,
                              uint64_t all_items, double left) {
    double part = (double)items / (double)sn_max(all_items, root->grows ? 1 : root->capacity);
    double rate = fmax(left, sn_least_error_rate_left(root)) * fmax(part, 1.0 / 32) / 2;
    /* Workers may add to the mirrored filter while its fingerprints are being read. */
    uint64_t room = sn_min(items + items / 64 + SMALLEST_GROWING_LAYER, SEEN_MAX_CAPACITY);
    return (sn_layer){.level = 1,
                      .capacity = sn_min(items, SEEN_MAX_CAPACITY),
                      .error_rate =
                          fmin(rate + sn_collision_rate(width, (double)items), SEEN_MAX_ERROR_RATE),
                      .geometry = sn_size_compact_layer(&room, rate),
                      .fingerprint_width = width};
}

/* Gives the next ordinary layer of a generation that has fingerprint layers. If the generation does
 * not hold its capacity yet, this layer takes the place of its first layer, and has room for the
 * rest. */
static sn_layer step_after_fingerprints(const sn_root *root, const sn_layer *layers, size_t count,
                                        uint64_t generation) {
    totals before = sum_generation(root, layers, count, generation);
    double left = sn_generation_error_limit(root);
    for (const sn_layer *layer = layers; layer < layers + count; layer++) {
        if (layer->generation == generation) {
            left -= layer->error_rate;
            before.last_capacity = sn_max(before.last_capacity, layer->capacity);
        }
    }
    left = fmax(left, sn_least_error_rate_left(root));
    uint64_t capacity = sn_max(step_capacity(root, &before), SMALLEST_GROWING_LAYER);
    if (before.capacity >= generation_capacity(root)) {
        return step_layer(root, &before, generation, capacity, left * step_share(root));
    }
    uint64_t rest = sn_max(level_capacity(root, 0) - before.capacity, SMALLEST_GROWING_LAYER);
    return root->grows ? step_layer(root, &before, generation, sn_max(rest, capacity), left / 5)
                       : step_layer(root, &before, generation, rest, left / 2);
}

/* ---- The next layer ---- */

/* Cuts the layer's capacity until it takes at most `bytes`. False if too little would be left. */
static bool shrink_layer(sn_layer *layer, uint64_t bytes) {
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

bool sn_next_layer(const sn_root *root, const sn_layer *layers, size_t count, uint64_t generation,
                   uint64_t live_bytes, sn_layer *next) {
    totals before = sum_generation(root, layers, count, generation);
    if (sn_has_fingerprint_layer(layers, count, generation)) {
        *next = step_after_fingerprints(root, layers, count, generation);
    } else if (!root->version_1_growth && before.next_level > 0) {
        *next = next_step(root, &before, generation);
    } else {
        *next = sn_version_1_layer(root, generation, before.next_level);
    }
    return next->level <= SN_MAX_LEVEL &&
           (root->max_size == 0 ||
            (live_bytes < root->max_size && shrink_layer(next, root->max_size - live_bytes)));
}

uint64_t sn_items_when_full(const sn_root *root, const sn_layer *layer) {
    if (sn_is_fixed_layer(root, layer)) {
        return layer->capacity;
    }
    if (layer->fingerprint_width != 0) {
        return 0; /* it is full with whatever it holds */
    }
    double shards = layer->geometry.shards;
    /* The fullest of the shards is about this many standard deviations above their mean. */
    double deviations = 0.8 * sqrt(2 * log(shards));
    return layer->capacity - (uint64_t)fmin(deviations * sqrt((double)layer->capacity * shards),
                                            (double)layer->capacity / 2);
}

/* ---- Generations ---- */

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
