/* Which layers a filter has as it grows and as time passes. */
#ifndef SEEN_CORE_SCHEDULE_H
#define SEEN_CORE_SCHEDULE_H

#include "core/format.h"

enum {
    SN_LIVE_GENERATIONS = 4
};

/* The items that one generation gets when they come evenly. */
uint64_t sn_generation_capacity(const sn_root *root);

/* The layer for one level of one generation, with no number yet. Its error rate is a share of the
 * filter's, such that the shares of all layers that can be live at once sum to less than 1. */
sn_layer sn_plan_layer(const sn_root *root, uint64_t generation, uint32_t level);

/* Cuts the layer's capacity until it takes at most `bytes`. False if too little would be left. */
bool sn_shrink_layer(sn_layer *layer, uint64_t bytes);

/* Times are Unix times in milliseconds. With no window all is generation 0, which never expires. */
uint64_t sn_generation_at(const sn_root *root, uint64_t now);
uint64_t sn_generation_start(const sn_root *root, uint64_t generation);
uint64_t sn_generation_expiry(const sn_root *root, uint64_t generation);

/* How far two workers' clocks may differ. */
uint64_t sn_skew_tolerance(const sn_root *root);

#endif
