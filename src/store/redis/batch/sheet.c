#include "store/redis/batch/sheet.h"

#include <stdlib.h>

void sn_sheet_free(sn_redis *redis, sn_sheet *sheet) {
    sn_scratch_give(&redis->scratch, sheet->hashes);
    free(sheet->groups);
    *sheet = (sn_sheet){0};
}

/* An open-addressed table of shards, as a layer may have far more of them than a batch has items.
 * Where it has not, no two collide. */
typedef struct tally {
    uint32_t shard;
    uint32_t items; /* later, one more than the place for its next item; 0 if unused */
} tally;

static inline tally *tally_for(tally *table, uint32_t mask, uint32_t shard) {
    uint32_t at = shard & mask;
    while (table[at].shard != shard && table[at].items != 0) {
        at = (at + 1) & mask;
    }
    return &table[at];
}

static void sort_items(sn_sheet *sheet, tally *table, uint32_t mask, const sn_visit *visit) {
    /* Copies, which the writes below cannot alias. */
    const sn_geometry geometry = sheet->layer->geometry;
    const sn_visit from = *visit;
    const sn_sheet to = *sheet;
    for (size_t i = 0; i < from.count; i++) {
        if (from.answers[i] == SEEN_SKIPPED) {
            uint32_t shard = sn_shard_of(&geometry, from.hashes[i]);
            tally *entry = tally_for(table, mask, shard);
            *entry = (tally){shard, entry->items + 1};
        }
    }
    for (uint32_t at = 0, first = 0; at <= mask; at++) {
        uint32_t items = table[at].items;
        if (items != 0) {
            to.groups[sheet->group_count++] =
                (sn_group){.shard = table[at].shard, .first = first, .count = items};
            table[at].items = first + 1;
            first += items;
        }
    }
    for (size_t i = 0; i < from.count; i++) {
        if (from.answers[i] == SEEN_SKIPPED) {
            uint32_t at =
                tally_for(table, mask, sn_shard_of(&geometry, from.hashes[i]))->items++ - 1;
            to.hashes[at] = from.hashes[i];
            to.origins[at] = (uint32_t)i;
        }
    }
}

seen_status sn_sheet_fill(sn_redis *redis, sn_sheet *sheet, const sn_layer *layer,
                          const sn_visit *visit) {
    size_t count = visit->count;
    size_t groups = sn_min(count, layer->geometry.shards);
    uint32_t mask = 1;
    while (mask < 2 * groups) {
        mask = mask * 2 + 1;
    }
    *sheet = (sn_sheet){.layer = layer, .epoch = sn_client_epoch(redis->client)};
    sheet->hashes =
        sn_scratch_take(&redis->scratch, count, sizeof(sn_hash) + 2 * sizeof(uint32_t) + 1);
    sheet->groups = calloc(1, groups * sizeof(sn_group) + (mask + 1) * sizeof(tally));
    if (sheet->hashes == NULL || sheet->groups == NULL) {
        return sn_out_of_memory();
    }
    sheet->origins = (uint32_t *)(sheet->hashes + count);
    sheet->lanes = sheet->origins + count;
    sheet->absent = (uint8_t *)(sheet->lanes + count);
    sort_items(sheet, (tally *)(sheet->groups + groups), mask, visit);
    return SEEN_OK;
}
