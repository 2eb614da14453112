/* Which layers a filter has as it grows and as time passes. */
#ifndef SEEN_CORE_SCHEDULE_H
#define SEEN_CORE_SCHEDULE_H

#include "core/format.h"

enum {
    SN_LIVE_GENERATIONS = 4
};

/* The layer for one level of one generation by the schedule of version 1, whose level 0 is every
 * filter's. It has no number yet. Its error rate is a share of the
 * filter's, such that the shares of all layers that can be live at once sum to less than 1. */
sn_layer sn_plan_layer(const sn_root *root, uint64_t generation, uint32_t level);

/* The share of the error rate that one generation's layers may have between them. In a fixed
 * filter that is what the sizing of its first layer leaves over. */
double sn_generation_error_rate(const sn_root *root);

/* What one layer takes of that share. */
double sn_layer_share(const sn_root *root, const sn_layer *layer);

/* The layer that follows `layers` in `generation`, cut to fit the max size beside `live_bytes`.
 * False if there is no room for one. */
bool sn_next_layer(const sn_root *root, const sn_layer *layers, size_t count, uint64_t generation,
                   uint64_t live_bytes, sn_layer *next);

/* About how many items a layer has when it is full. */
uint64_t sn_layer_yield(const sn_root *root, const sn_layer *layer);

/* Times are Unix times in milliseconds. With no window all is generation 0, which never expires. */
uint64_t sn_generation_at(const sn_root *root, uint64_t now);
uint64_t sn_generation_start(const sn_root *root, uint64_t generation);
uint64_t sn_generation_expiry(const sn_root *root, uint64_t generation);

/* How far two workers' clocks may differ. */
uint64_t sn_skew_tolerance(const sn_root *root);

#endif
