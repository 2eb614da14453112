/* Our Bloom filter, which works in the same way on every store.
 *
 * The filter is a *chain* of layers. Each layer is a Bloom filter of its own, cut into shards. An
 * item is seen if any live layer has it, and new items go into the last layer. When that layer is
 * full, a larger one is appended. With a window, each slice of time, or *generation*, has its own
 * layers, which are deleted when they expire.
 *
 *   chain.c               reads the chain, and appends and retires layers
 *   lookup.c              checks and adds hashes
 *   rollback.c            notices that the store has lost recent writes
 *   inspect.c             works out the filter's figures
 *   doctor.c              finds and replaces lost shards
 *   whole.c               clears and copies
 *   merge.c               merges
 *
 * Three more files join Bloom filters and mirrored filters:
 *
 *   base.c                keeps Bloom layers under a mirrored filter
 *   from_fingerprints.c   turns a mirrored filter's fingerprints into layers
 *   fingerprint_layers.c  looks items up in such layers */
#ifndef SEEN_SET_BLOOM_BLOOM_H
#define SEEN_SET_BLOOM_BLOOM_H

#include "set/stored/stored.h"

extern const sn_set_ops sn_bloom_ops;

/* Opens the layers of a filter whose root is open, and makes the first layer of a new filter. It
 * takes over `stored`, even on failure. `ops` is sn_bloom_ops, or the table for reading a mirrored
 * filter of release 1.1. If it sets
 * `*set`, the caller closes that even after a failure. */
seen_status sn_bloom_open(sn_stored *stored, const sn_set_ops *ops, const seen_options *options,
                          sn_set **set);

/* These entries of sn_bloom_ops serve that other table too. */
seen_status sn_bloom_describe(sn_set *set, seen_detail detail, seen_info *info,
                              seen_layer_fn each_layer, void *context);
uint64_t sn_bloom_max_items(sn_set *set, const seen_info *info);
void sn_bloom_close(sn_set *set);

#endif
