/* From a capacity and an error rate to a geometry, and from a fill back to an error rate. */
#ifndef SEEN_CORE_SIZING_H
#define SEEN_CORE_SIZING_H

#include "core/geometry.h"

/* A layer is sized for this share of its error rate, so that a measurement does not exceed the
 * rate half of the time. In a fixed filter the rest pays for the layers past its capacity. */
#define SN_RATE_MARGIN 0.98

/* The smallest geometry, among the fast ones, that holds `error_rate` at `capacity`. */
sn_geometry sn_size_layer(uint64_t capacity, double error_rate);

/* The same for a layer that a filter grows by, where size counts for more than speed. It raises
 * `capacity` to all that the geometry holds. */
sn_geometry sn_size_compact_layer(uint64_t *capacity, double error_rate);

/* The expected false-positive rate with this many distinct items. */
double sn_error_rate(const sn_geometry *geometry, double items);

/* The distinct items that it takes to set this many bits, and the reverse, as a share of bits. */
double sn_items_from_bits(const sn_geometry *geometry, uint64_t set_bits);
double sn_fill_from_items(const sn_geometry *geometry, double items);

/* The count of new items that tells that `capacity` distinct ones have come: some were taken for
 * seen. */
uint64_t sn_count_at_capacity(const sn_geometry *geometry, uint64_t capacity);

/* The distinct items that it takes for this many to be new. */
double sn_items_from_count(const sn_geometry *geometry, uint64_t count);

/* The counts of some of a layer's shards. Items spread evenly, so these are a sample of all. */
typedef struct sn_count_sample {
    uint64_t shards;
    uint64_t items;
    uint64_t fullest; /* the highest count */
} sn_count_sample;

static inline void sn_sample_add(sn_count_sample *sample, uint64_t count) {
    sample->shards++;
    sample->items += count;
    sample->fullest = count > sample->fullest ? count : sample->fullest;
}

/* An upper bound on the count of a layer of `shards` shards. It is exact if the sample has every
 * shard and those are evenly filled, and UINT64_MAX / 2 if the sample is empty. */
uint64_t sn_count_at_most(const sn_count_sample *sample, uint32_t shards);

/* Bits per item of an ideal, unblocked Bloom filter. */
double sn_classic_bits(double error_rate);

#endif
