/* A Bloom filter's figures: what it holds, how much more it can take, and what a planned filter
 * would come to. */
#ifndef SEEN_SET_BLOOM_INSPECT_H
#define SEEN_SET_BLOOM_INSPECT_H

#include "set/bloom/state.h"
#include "util/error.h"

/* Fills in `info` as seen_inspect does, except for `max_items`. Unless the detail is
 * SEEN_DETAIL_CACHED, it reads every shard's header, and fails if a shard is lost. */
seen_status sn_bloom_measure(sn_bloom *filter, seen_detail detail, seen_info *info,
                             seen_layer_fn each_layer, void *context);

/* Fails if any shard is lost. It also brings the filter's `over_capacity` up to date. */
seen_status sn_bloom_check_shards(sn_bloom *filter);

/* What the layers of one generation hold. */
typedef struct sn_load {
    uint64_t items;
    double error_rate;
} sn_load;

/* Reads the counts of the view's layers in that generation. It fails if any shard is lost. */
seen_status sn_generation_load(sn_bloom *filter, const sn_view *view, uint64_t generation,
                               sn_load *load);

/* Adds up the counts and the set bits of the layer's shards. It fails if any shard is lost. */
seen_status sn_sum_shards(sn_bloom *filter, const sn_layer *layer, bool count_bits,
                          sn_shard_state *sum);

/* How much further a filter can grow. */
typedef struct sn_room {
    uint64_t max_items;        /* the count at which it will refuse new items; 0 for no limit */
    uint64_t next_layer_bytes; /* 0 if its max size allows no further layer */
    bool needs_layer_now;      /* its window has turned, so any new item needs the next layer */
    sn_failure refusal;        /* why the next layer cannot be made, if it cannot */
} sn_room;

/* `info` is from sn_bloom_measure, with counts. This asks the store if the next layer would fit. */
sn_room sn_bloom_room(sn_bloom *filter, const seen_info *info);

/* Does what seen_plan_items does, or seen_plan if `items` is NULL. It needs no store. */
seen_status sn_bloom_plan(const seen_options *options, const uint64_t *items, seen_info *info);

#endif
