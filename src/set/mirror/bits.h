/* A worker's own copy of the layers: a Bloom filter in memory, whose layers keep their numbers. */
#ifndef SEEN_SET_MIRROR_BITS_H
#define SEEN_SET_MIRROR_BITS_H

#include "set/bloom/state.h"

/* What the mirror knows of one shard of the checkpoint. */
typedef struct sn_stored_shard {
    uint64_t count; /* the highest that it has had */
    bool wanted;    /* it may have bits that the mirror lacks */
} sn_stored_shard;

typedef struct sn_mirrored_layer {
    sn_layer layer;
    sn_stored_shard *shards;
    bool surveyed;       /* `wanted` is known */
    uint64_t open_until; /* once it is closed, no segment from this one on has items for it */
} sn_mirrored_layer;

typedef struct sn_bits {
    sn_place place;
    sn_location location;
    sn_stored *stored;
    sn_bloom *filter;
    size_t count;
    sn_mirrored_layer layers[SN_MAX_LAYERS];
} sn_bits;

/* `display` names the filter in messages. */
seen_status sn_bits_new(const sn_root *root, const char *display, sn_bits **bits);
void sn_bits_free(sn_bits *bits);

/* NULL if it has no such layer. */
sn_mirrored_layer *sn_bits_find(sn_bits *bits, uint64_t number);
/* Appends an empty layer. If it does not follow the last, all before it go. */
seen_status sn_bits_append(sn_bits *bits, const sn_layer *layer);
/* Frees the layers below `number`. */
seen_status sn_bits_retire(sn_bits *bits, uint64_t number);

/* Answers SEEN_OLD or SEEN_NEW, from its layers that are no older than `layers`. Their numbers
 * would not do, as they may be from before a rollback. */
seen_status sn_bits_check(sn_bits *bits, const sn_layer *layers, size_t layer_count,
                          const sn_hash *hashes, size_t count, seen_answer *answers);
/* Adds to the last layer. */
seen_status sn_bits_add(sn_bits *bits, const sn_hash *hashes, size_t count, seen_answer *answers);

/* ORs in a shard that holds `count` items, some of which it may have. `room` is for another shard.
 */
seen_status sn_bits_join(sn_bits *bits, const sn_layer *layer, uint32_t shard,
                         const uint8_t *blocks, uint64_t count, uint8_t *room);
/* Whether `blocks` have all the bits of its own shard. `room` is as above. */
seen_status sn_bits_are_in(sn_bits *bits, const sn_layer *layer, uint32_t shard,
                           const uint8_t *blocks, uint8_t *room, bool *all);
seen_status sn_bits_count(sn_bits *bits, const sn_layer *layer, uint64_t *items);

#endif
