#include "store/redis/sheet.h"

#include <stdlib.h>

#include "util/system.h"

void sn_sheet_free(sn_sheet *sheet) {
    free(sheet->hashes);
    free(sheet->groups);
    *sheet = (sn_sheet){0};
}

/* An open-addressed table from shard to group, as a layer may have far more shards than a batch has
 * items. Where it has not, each shard gets its own place. */
typedef struct directory {
    uint32_t *places; /* one more than a group's index */
    uint32_t mask;
} directory;

static sn_group *group_for(sn_sheet *sheet, directory table, uint32_t shard) {
    for (uint32_t at = shard & table.mask;; at = (at + 1) & table.mask) {
        if (table.places[at] == 0) {
            sheet->groups[sheet->group_count] = (sn_group){.shard = shard};
            table.places[at] = (uint32_t)++sheet->group_count;
        }
        sn_group *group = &sheet->groups[table.places[at] - 1];
        if (group->shard == shard) {
            return group;
        }
    }
}

static void sort_items(sn_sheet *sheet, directory table, const sn_visit *visit) {
    const sn_geometry geometry = sheet->layer->geometry;
    for (size_t i = 0; i < visit->count; i++) {
        if (visit->answers[i] == SEEN_SKIPPED) {
            group_for(sheet, table, sn_shard_of(&geometry, visit->hashes[i]))->count++;
        }
    }
    uint32_t first = 0;
    for (size_t g = 0; g < sheet->group_count; g++) {
        sheet->groups[g].first = first;
        first += sheet->groups[g].count;
        sheet->groups[g].count = 0;
    }
    for (size_t i = 0; i < visit->count; i++) {
        if (visit->answers[i] == SEEN_SKIPPED) {
            sn_group *group = group_for(sheet, table, sn_shard_of(&geometry, visit->hashes[i]));
            uint32_t at = group->first + group->count++;
            sheet->hashes[at] = visit->hashes[i];
            sheet->origins[at] = (uint32_t)i;
        }
    }
}

seen_status sn_sheet_fill(sn_sheet *sheet, const sn_layer *layer, const sn_visit *visit) {
    size_t count = visit->count;
    size_t groups = sn_min(count, layer->geometry.shards);
    directory table = {.mask = 1};
    while (table.mask < 2 * groups) {
        table.mask = table.mask * 2 + 1;
    }
    *sheet = (sn_sheet){.layer = layer};
    sheet->hashes = sn_allocate(count, sizeof(sn_hash) + 2 * sizeof(uint32_t) + 1);
    sheet->groups = calloc(1, groups * sizeof(sn_group) + (table.mask + 1) * sizeof(uint32_t));
    if (sheet->hashes == NULL || sheet->groups == NULL) {
        return sn_out_of_memory();
    }
    sheet->origins = (uint32_t *)(sheet->hashes + count);
    sheet->lanes = sheet->origins + count;
    sheet->absent = (uint8_t *)(sheet->lanes + count);
    table.places = (uint32_t *)(sheet->groups + groups);
    sort_items(sheet, table, visit);
    return SEEN_OK;
}
