/* A filter's parameters, which are stored in its root: their defaults, their limits, and whether a
 * caller's options agree with them. */
#ifndef SEEN_SET_STORED_PARAMETERS_H
#define SEEN_SET_STORED_PARAMETERS_H

#include "core/format.h"
#include "set/set.h"

/* Gives the root that these options would create, with an id of 0. */
seen_status sn_root_from_options(const seen_options *options, sn_root *root);

/* Gives that root, and the number of items to plan for: `*items`, or the capacity if `items` is
 * NULL. */
seen_status sn_start_plan(const seen_options *options, const uint64_t *items, sn_root *root,
                          uint64_t *all_items);

/* Fails if the location cannot hold such a filter. */
seen_status sn_check_place(const sn_root *root, const sn_location *location);

/* Fails if such a filter cannot hold its capacity, as when its max size is too small for that. */
seen_status sn_check_size(const sn_root *root);

/* Fails with SEEN_ERR_MISMATCH, and names the parameter, if one that is set in `options` differs
 * from the root's. `location` names the filter in that message. */
seen_status sn_match_options(const sn_root *root, const sn_location *location,
                             const seen_options *options);

/* Fails with SEEN_ERR_MISMATCH unless the two filters have the parameters that a merge needs to be
 * equal. Those are the type and the window. If the merge `has_layers` of a Bloom filter to write,
 * they are also the parameters that size those. */
seen_status sn_match_for_merge(const sn_stored *from, const sn_stored *into, bool has_layers);

/* The parameters alone, as the figures of a filter that holds nothing. */
seen_info sn_root_figures(const sn_root *root);

#endif
