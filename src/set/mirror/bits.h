/* A mirror's own copy of the layers. It is an ordinary Bloom filter at the address ":memory:",
 * whose layers have the same numbers as the layers in Redis. */
#ifndef SEEN_SET_MIRROR_BITS_H
#define SEEN_SET_MIRROR_BITS_H

#include "set/bloom/state.h"

/* What the mirror knows of one shard of the checkpoint. */
typedef struct sn_checkpoint_shard {
    uint64_t count;  /* as last read or written; a lower count in Redis shows a loss */
    bool needs_load; /* the shard may have bits that the mirror lacks */
} sn_checkpoint_shard;

typedef struct sn_mirrored_layer {
    sn_layer layer;
    sn_checkpoint_shard *shards;
    bool surveyed; /* the shards' counts have been read, so their `needs_load` is valid */
    /* Once the log has switched to a newer layer: no segment from this number on has items for this
     * layer. */
    uint64_t end_segment;
} sn_mirrored_layer;

typedef struct sn_bits {
    sn_place place;
    sn_location location;
    sn_stored *stored;
    sn_bloom *filter;
    size_t count;                            /* of `layers` */
    sn_mirrored_layer layers[SN_MAX_LAYERS]; /* oldest first, with consecutive numbers */
} sn_bits;

/* Makes bits with no layers. `display` names the filter in messages. */
seen_status sn_bits_new(const sn_root *root, const char *display, sn_bits **bits);
/* `bits` may be NULL. */
void sn_bits_free(sn_bits *bits);

/* Returns the layer with that number, or NULL if there is none. */
sn_mirrored_layer *sn_bits_find(sn_bits *bits, uint64_t number);
/* Appends an empty layer. If its number does not follow that of the last layer, the older layers
 * are freed. Fails with SEEN_ERR_MEMORY if the worker cannot have the memory. */
seen_status sn_bits_append(sn_bits *bits, const sn_layer *layer);
/* Frees the layers whose numbers are below `number`. */
seen_status sn_bits_retire(sn_bits *bits, uint64_t number);

/* Answers SEEN_OLD or SEEN_NEW for each hash. `layers` are the caller's live layers, and this looks
 * in every layer in memory whose generation is not older than all of theirs. It does not go by
 * layer numbers, since the caller's may be from before a rollback. */
seen_status sn_bits_check(sn_bits *bits, const sn_layer *layers, size_t layer_count,
                          const sn_hash *hashes, size_t count, seen_answer *answers);
/* Adds the hashes to the last layer, without looking in the older layers. */
seen_status sn_bits_add(sn_bits *bits, const sn_hash *hashes, size_t count, seen_answer *answers);

/* ORs `blocks`, a shard of the checkpoint that has `count` items, into the shard in memory. The two
 * may have items in common, so the new count is an estimate. `scratch` has room for one shard. */
seen_status sn_bits_merge_shard(sn_bits *bits, const sn_layer *layer, uint32_t shard,
                                const uint8_t *blocks, uint64_t count, uint8_t *scratch);
/* Sets `*all` to whether `blocks` have every bit of the shard in memory. `scratch` has room for one
 * shard. */
seen_status sn_bits_shard_is_subset(sn_bits *bits, const sn_layer *layer, uint32_t shard,
                                    const uint8_t *blocks, uint8_t *scratch, bool *all);
/* Sums the counts of the layer's shards in memory. */
seen_status sn_bits_count(sn_bits *bits, const sn_layer *layer, uint64_t *items);

#endif
