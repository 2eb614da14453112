/* A mirrored filter's figures: what it holds, how much more it can take, and what a planned filter
 * would come to. None of this loads any fingerprints. */
#ifndef SEEN_SET_MIRROR_INSPECT_H
#define SEEN_SET_MIRROR_INSPECT_H

#include "set/set.h"

/* The entries `describe` and `max_items` of the set's table. */
seen_status sn_mirror_describe(sn_set *set, seen_detail detail, seen_info *info,
                               seen_layer_fn each_layer, void *context);
uint64_t sn_mirror_max_items(sn_set *set, const seen_info *info);

/* Does what seen_plan_items does, or seen_plan if `items` is NULL. It needs no store. */
seen_status sn_mirror_plan(const seen_options *options, const uint64_t *items, seen_info *info);

#endif
