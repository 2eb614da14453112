/* The mathematics of a layer's size: from a capacity and an error rate to a geometry, and from what
 * a layer holds back to its error rate.
 *
 * Two numbers must be kept apart. A layer's "items" are the distinct items that were added to it.
 * Its "count" is how many adds were answered as new. The count is a little lower, because some new
 * items were false positives. */
#ifndef SEEN_CORE_SIZING_H
#define SEEN_CORE_SIZING_H

#include "core/geometry.h"

/* A layer is sized for this share of its error rate. Without the margin, half of all measurements
 * would come out above the rate. A fixed filter spends the other 2% on the layers that it adds past
 * its capacity. */
#define SN_RATE_MARGIN 0.98

/* ---- Choosing a geometry ---- */

/* Returns the bits for each item that an ideal Bloom filter without blocks needs. */
double sn_classic_bits(double error_rate);

/* Returns a geometry that keeps `error_rate` with `capacity` items. It has small blocks and few
 * lanes, for speed, and then as few blocks as possible. */
sn_geometry sn_size_layer(uint64_t capacity, double error_rate);

/* Does the same for a layer that is added by growth, where size matters more than speed. Rounding
 * up to whole shards leaves room to spare, so it raises `*capacity` to all that the
 * geometry holds. */
sn_geometry sn_size_compact_layer(uint64_t *capacity, double error_rate);

/* ---- Estimating from what a layer holds ---- */

/* Returns the expected false-positive rate with this many items. */
double sn_error_rate(const sn_geometry *geometry, double items);

/* Estimates how many items it took to set `set_bits` bits. */
double sn_items_from_bits(const sn_geometry *geometry, uint64_t set_bits);

/* Estimates what share of the bits this many items set. */
double sn_fill_from_items(const sn_geometry *geometry, double items);

/* Estimates how many items it took to reach `count`. */
double sn_items_from_count(const sn_geometry *geometry, uint64_t count);

/* Returns the highest count that `capacity` items plausibly give. A higher count means that the
 * layer is over its capacity. */
uint64_t sn_count_at_capacity(const sn_geometry *geometry, uint64_t capacity);

/* The counts of some of a layer's shards. Items spread evenly over the shards, so these counts are
 * a fair sample of the whole layer. It starts zeroed. */
typedef struct sn_count_sample {
    uint64_t shards;  /* how many shards are in the sample */
    uint64_t items;   /* the sum of their counts */
    uint64_t fullest; /* the highest of their counts */
} sn_count_sample;

static inline void sn_sample_add(sn_count_sample *sample, uint64_t count) {
    sample->shards++;
    sample->items += count;
    sample->fullest = count > sample->fullest ? count : sample->fullest;
}

/* Returns an upper bound on the count of a whole layer of `shards` shards. The bound is exact if
 * the sample has every shard and the shards are evenly filled. For an empty sample it is half of
 * UINT64_MAX. */
uint64_t sn_count_at_most(const sn_count_sample *sample, uint32_t shards);

#endif
