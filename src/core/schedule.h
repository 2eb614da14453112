/* The schedule says which layers a filter gets as it grows, and as time passes. All layers that are
 * live at once share the filter's error rate, since an item is looked up in each of them.
 *
 * With a window, time is cut into *generations*. Each has its own layers, which expire together.
 * Without a window, there is only generation 0, which never expires. */
#ifndef SEEN_CORE_SCHEDULE_H
#define SEEN_CORE_SCHEDULE_H

#include "core/format.h"

enum {
    SN_LIVE_GENERATIONS = 4 /* the most that have not expired, at any time */
};

/* ---- Layers ----
 *
 * The layers that these return have no number yet. */

/* The layer at `level` of a generation, by the steps of format version 1. */
sn_layer sn_version_1_layer(const sn_root *root, uint64_t generation, uint32_t level);

/* A generation's first layer is the same in every version, so that their filters can be merged. */
static inline sn_layer sn_first_layer(const sn_root *root, uint64_t generation) {
    return sn_version_1_layer(root, generation, 0);
}

/* Gives the layer that follows the chain's `layers` in `generation`. If the filter has a max size,
 * the layer is cut to fit beside `live_bytes`. Returns false if there is no room for a layer. See
 * "Fingerprint layers" below for a generation that has those. */
bool sn_next_layer(const sn_root *root, const sn_layer *layers, size_t count, uint64_t generation,
                   uint64_t live_bytes, sn_layer *next);

/* The part of the error rate that the layers of one generation may share. For a fixed filter, it is
 * only what the sizing of the first layer leaves over. */
double sn_generation_error_rate(const sn_root *root);

/* The error rate that one generation must keep, with all its layers and any fingerprints. */
double sn_generation_error_limit(const sn_root *root);

/* The error rate that a layer has when its shards' counts add up to `count`. */
double sn_layer_error_rate(const sn_layer *layer, uint64_t count);

/* How much of sn_generation_error_rate one layer takes. */
double sn_layer_share(const sn_root *root, const sn_layer *layer);

/* About how many items a layer holds when it is full. That is less than its capacity, if the layer
 * is full as soon as one shard has its quota. */
uint64_t sn_items_when_full(const sn_root *root, const sn_layer *layer);

/* ---- Fingerprint layers ----
 *
 * A fingerprint layer closes the layer before it, however little that holds. So a generation that
 * has fingerprint layers goes by what its layers do hold, and not by what they were made for.
 * Before it asks for the next layer, the caller puts each closed layer's count and present error
 * rate in the place of its capacity and its error rate. */

bool sn_has_fingerprint_layer(const sn_layer *layers, size_t count, uint64_t generation);

/* The chance that an item has the same fingerprint as one of `items` others. */
double sn_collision_rate(uint32_t width, double items);

/* Once a generation has less of its error rate left than this, as after a forced merge, new layers
 * are sized as if this much were left. */
double sn_least_error_rate_left(const sn_root *root);

/* Gives the layer for `items` fingerprints of `width` bits, with no generation yet. With
 * these fingerprints and any others that are yet to come, the generation will hold `all_items`, and
 * has `left` of its error rate to spare for new layers, apart from collisions. */
sn_layer sn_fingerprint_layer(const sn_root *root, uint32_t width, uint64_t items,
                              uint64_t all_items, double left);

/* ---- Generations ----
 *
 * Times are Unix times in milliseconds. */

uint64_t sn_generation_at(const sn_root *root, uint64_t now);
uint64_t sn_generation_start(const sn_root *root, uint64_t generation);
uint64_t sn_generation_expiry(const sn_root *root, uint64_t generation);

/* How far the clocks of two workers may differ, in milliseconds. */
uint64_t sn_skew_tolerance(const sn_root *root);

#endif
