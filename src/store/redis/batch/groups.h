/* The unanswered items of a pass, grouped by their shard in one layer. */
#ifndef SEEN_STORE_REDIS_BATCH_GROUPS_H
#define SEEN_STORE_REDIS_BATCH_GROUPS_H

#include "store/redis/state.h"

/* The items of one shard, in their order in the batch. */
typedef struct sn_group {
    uint32_t shard;
    uint32_t first; /* in the arrays of sn_grouped */
    uint32_t count;
    const struct sn_path_ops *path;
    bool refused;                 /* a path was refused, so it takes the plain one from then on */
    bool unfinished;              /* its last slices must be done again */
    bool read;                    /* the items' `absent` is known */
    sn_connection_use lanes_from; /* the read that found their `lanes`; zeroed if none did */

    /* The shard's header. */
    bool counted; /* `stored` is known */
    bool sealed;
    uint64_t found; /* its count before this batch, as far as that shows */
    uint64_t stored;
    bool reserved; /* the count was raised before the write */
    int64_t owed;  /* winners, less what the count was raised by */
} sn_group;

typedef struct sn_grouped {
    const sn_layer *layer;
    sn_hash *hashes;
    uint32_t *origins; /* each item's index in the pass */
    uint32_t *lanes;   /* those whose bit is clear */
    uint8_t *absent;   /* what the last exchange found */
    sn_group *groups;
    size_t group_count;
} sn_grouped;

/* Takes the items that are still SEEN_SKIPPED. */
seen_status sn_group_items(sn_redis *redis, sn_grouped *items, const sn_layer *layer,
                           const sn_pass *pass);
void sn_grouped_free(sn_redis *redis, sn_grouped *items);

#endif
