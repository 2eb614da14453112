/* What a filter holds, and what one would cost. */
#ifndef SEEN_SET_NATIVE_INSPECT_H
#define SEEN_SET_NATIVE_INSPECT_H

#include "set/native/state.h"

seen_status sn_native_describe(sn_set *set, seen_detail detail, seen_info *info,
                               seen_layer_fn each_layer, void *context);

/* Fails if any shard is lost. */
seen_status sn_check_whole(sn_native *filter);
/* One state for each shard, which the caller frees. */
seen_status sn_survey_layer(sn_native *filter, const sn_layer *layer, bool count_bits,
                            sn_shard_state **states);

#endif
