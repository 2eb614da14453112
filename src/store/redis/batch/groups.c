#include "store/redis/batch/groups.h"

#include <stdlib.h>

void sn_grouped_free(sn_redis *redis, sn_grouped *items) {
    sn_scratch_give(&redis->scratch, items->hashes);
    free(items->groups);
    *items = (sn_grouped){0};
}

/* An open-addressed table of shards, as a layer may have far more of them than a batch has items.
 * Where it has not, no two collide. */
typedef struct shard_entry {
    uint32_t shard;
    uint32_t count; /* later, one more than the index of its next item; 0 if unused */
} shard_entry;

static inline shard_entry *entry_for(shard_entry *table, uint32_t mask, uint32_t shard) {
    uint32_t at = shard & mask;
    while (table[at].shard != shard && table[at].count != 0) {
        at = (at + 1) & mask;
    }
    return &table[at];
}

static void sort_items(sn_grouped *items, shard_entry *table, uint32_t mask, const sn_pass *pass) {
    /* Copies, which the writes below cannot alias. */
    const sn_geometry geometry = items->layer->geometry;
    const sn_pass from = *pass;
    const sn_grouped to = *items;
    for (size_t i = 0; i < from.count; i++) {
        if (from.answers[i] == SEEN_SKIPPED) {
            uint32_t shard = sn_shard_of(&geometry, from.hashes[i]);
            shard_entry *entry = entry_for(table, mask, shard);
            *entry = (shard_entry){shard, entry->count + 1};
        }
    }
    for (uint32_t at = 0, first = 0; at <= mask; at++) {
        uint32_t count = table[at].count;
        if (count != 0) {
            to.groups[items->group_count++] =
                (sn_group){.shard = table[at].shard, .first = first, .count = count};
            table[at].count = first + 1;
            first += count;
        }
    }
    for (size_t i = 0; i < from.count; i++) {
        if (from.answers[i] == SEEN_SKIPPED) {
            uint32_t at =
                entry_for(table, mask, sn_shard_of(&geometry, from.hashes[i]))->count++ - 1;
            to.hashes[at] = from.hashes[i];
            to.origins[at] = (uint32_t)i;
        }
    }
}

seen_status sn_group_items(sn_redis *redis, sn_grouped *items, const sn_layer *layer,
                           const sn_pass *pass) {
    size_t count = pass->count;
    size_t groups = sn_min(count, layer->geometry.shards);
    uint32_t mask = 1;
    while (mask < 2 * groups) {
        mask = mask * 2 + 1;
    }
    *items = (sn_grouped){.layer = layer};
    items->hashes =
        sn_scratch_take(&redis->scratch, count, sizeof(sn_hash) + 2 * sizeof(uint32_t) + 1);
    items->groups = calloc(1, groups * sizeof(sn_group) + (mask + 1) * sizeof(shard_entry));
    if (items->hashes == NULL || items->groups == NULL) {
        return sn_out_of_memory();
    }
    items->origins = (uint32_t *)(items->hashes + count);
    items->lanes = items->origins + count;
    items->absent = (uint8_t *)(items->lanes + count);
    sort_items(items, (shard_entry *)(items->groups + groups), mask, pass);
    return SEEN_OK;
}
