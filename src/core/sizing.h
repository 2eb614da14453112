/* From a capacity and an error rate to a geometry, and from a fill back to an error rate. */
#ifndef SEEN_CORE_SIZING_H
#define SEEN_CORE_SIZING_H

#include "core/geometry.h"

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

/* Bits per item of an ideal, unblocked Bloom filter. */
double sn_classic_bits(double error_rate);

#endif
