/* A sector of a table is an Elias-Fano list and its recent edits. A fingerprint without the bits of
 * its sector is a *value* of that list. Both parts share one block of the table's arena:
 *
 *     | the list | the buckets of recent edits |
 *
 * The sectors take turns to be merged, at a pace that the puts set. That spreads the work evenly,
 * and keeps the arena compact. A sector whose buckets fill early is merged out of turn. */
#include "set/mirror/table/table.h"

#include <stdlib.h>

#include "set/mirror/table/arena.h"
#include "set/mirror/table/recent.h"
#include "util/error.h"
#include "util/system.h"

enum {
    SECTOR_BITS = 8,
    EDITS_PER_TURN = 5, /* for each bucket; fuller buckets often overflow, which slows searches */
    STAGE = 16          /* the keys that go through each stage of a batch together */
};

_Static_assert((int)SN_ARENA_BLOCKS == (int)SN_TABLE_SECTORS, "each sector has a block");

/* A sector that has never been used is all zeros, and has no block. */
typedef struct table_sector {
    sn_list list;
    sn_recent recent;
} table_sector;

struct sn_table {
    table_sector *sectors; /* NULL until a sector is used */
    unsigned value_bits;
    bool fast;
    uint64_t puts; /* the puts that have not yet paid for a turn */
    uint64_t puts_for_turn;
    sn_arena arena;
};

sn_table *sn_table_new_portable(unsigned width) {
    sn_table *table = calloc(1, sizeof *table);
    if (table != NULL) {
        table->value_bits = width - SECTOR_BITS;
    }
    return table;
}

sn_table *sn_table_new(unsigned width) {
    sn_table *table = sn_table_new_portable(width);
    if (table != NULL) {
        table->fast = sn_cpu_is_fast();
    }
    return table;
}

void sn_table_free(sn_table *table) {
    if (table != NULL) {
        sn_arena_free(&table->arena);
        free(table->sectors);
        free(table);
    }
}

/* ---- Blocks ---- */

/* More buckets make merges rarer. A large table spends 1.8 bits an item on them, and 6 MiB. */
static size_t buckets_for(uint64_t count) {
    return 2 + count / 288 + sn_min(count / 64, 384);
}

static size_t buckets_at(unsigned value_bits, uint64_t count) {
    return sn_divide_up(sn_list_memory_size(value_bits, count), SN_BUCKET_SIZE) * SN_BUCKET_SIZE;
}

static size_t block_size(unsigned value_bits, uint64_t count) {
    return buckets_at(value_bits, count) + buckets_for(count) * SN_BUCKET_SIZE;
}

/* Copies a list into the sector's block, frees the original, and makes buckets of the rest. */
static void fill_block(sn_table *table, unsigned number, const sn_list *list) {
    table_sector *sector = &table->sectors[number];
    uint8_t *block = sn_arena_block(&table->arena, number);
    size_t size = table->arena.sizes[number];
    size_t used = buckets_at(table->value_bits, list->count);
    memcpy(block, list->index, sn_list_memory_size(table->value_bits, list->count));
    free(list->index);
    sector->list = *list;
    sn_list_moved(&sector->list, block);
    sector->recent = sn_recent_make(block + used, (size - used) / SN_BUCKET_SIZE);
    /* The block must be able to hold the merged list and one bucket: see merge_in_place. */
    while (buckets_at(table->value_bits, (uint64_t)list->count + sector->recent.room) >= size) {
        sector->recent.room /= 2;
    }
}

/* Makes `list` the sector's list, in a block of the right size. It frees the original. */
static seen_status install(sn_table *table, unsigned number, const sn_list *list) {
    const uint8_t *before = table->arena.memory;
    seen_status status =
        sn_arena_resize(&table->arena, number, block_size(table->value_bits, list->count));
    if (status != SEEN_OK) {
        free(list->index);
        return status;
    }
    for (unsigned i = 0; table->arena.memory != before && i < SN_TABLE_SECTORS; i++) {
        table_sector *sector = &table->sectors[i];
        if (sector->list.index != NULL) {
            uint8_t *block = sn_arena_block(&table->arena, i);
            sn_list_moved(&sector->list, block);
            sector->recent.slots =
                (void *)(block + buckets_at(table->value_bits, sector->list.count));
        }
    }
    fill_block(table, number, list);
    const table_sector *next = &table->sectors[sn_arena_next(&table->arena)];
    table->puts_for_turn = buckets_for(next->list.count) * EDITS_PER_TURN;
    return SEEN_OK;
}

static seen_status merge_edits(const sn_table *table, unsigned number, sn_list *merged) {
    const table_sector *sector = &table->sectors[number];
    size_t count = sn_recent_pack(&sector->recent);
    return sn_list_merge(&sector->list, sector->recent.slots, count, table->fast, merged);
}

/* Merges a sector's edits into its list, and gives the sector a full number of empty buckets. */
static seen_status renew(sn_table *table, unsigned number) {
    if (table->sectors[number].list.index == NULL) {
        return sn_table_load_sector(table, number, (seen_item){NULL, 0});
    }
    sn_list merged;
    SN_TRY(merge_edits(table, number, &merged));
    return install(table, number, &merged);
}

/* Gives a list that has all of the sector's fingerprints, or NULL if the sector was never used. The
 * list grows into the memory of the buckets, so no block moves. That leaves no hole in the arena,
 * and the stored forms of other sectors stay where they are. */
static seen_status merge_in_place(sn_table *table, unsigned number, const sn_list **list) {
    *list = NULL;
    if (table->arena.sizes[number] == 0) {
        return SEEN_OK;
    }
    if (table->sectors[number].recent.has_edits) {
        sn_list merged;
        SN_TRY(merge_edits(table, number, &merged));
        fill_block(table, number, &merged);
    }
    *list = &table->sectors[number].list;
    return SEEN_OK;
}

static seen_status allocate_sectors(sn_table *table) {
    if (table->sectors == NULL) {
        table->sectors = calloc(SN_TABLE_SECTORS, sizeof *table->sectors);
    }
    return table->sectors != NULL ? SEEN_OK : sn_out_of_memory();
}

/* ---- Keys ---- */

static SN_INLINE uint64_t value_of(uint64_t key, unsigned value_bits) {
    return key << SECTOR_BITS >> (64 - value_bits);
}

static SN_INLINE uint32_t top_of(uint64_t value, unsigned value_bits) {
    return (uint32_t)(value << (64 - value_bits) >> 32);
}

static SN_INLINE bool has_value(const table_sector *sector, uint64_t value, unsigned value_bits,
                                bool fast) {
    uint64_t rank;
    bool listed = sn_list_find(&sector->list, value, fast, &rank);
    uint64_t *home = sn_recent_home(&sector->recent, top_of(value, value_bits));
    uint64_t edit = *sn_recent_seek(home, value);
    return (edit == sn_edit(value, true)) | (listed & (edit != sn_edit(value, false)));
}

static SN_INLINE void find(const sn_table *table, const uint64_t *keys, size_t count, bool *found,
                           bool fast) {
    const table_sector *sectors = table->sectors;
    unsigned value_bits = table->value_bits;
    for (size_t at = 0; at < count + 2 * STAGE; at += STAGE) {
        for (size_t i = at; i < sn_min(at + STAGE, count); i++) {
            const table_sector *sector = &sectors[sn_sector_of(keys[i])];
            uint64_t value = value_of(keys[i], value_bits);
            if (sector->list.index != NULL) {
                sn_list_prefetch_index(&sector->list, value);
                __builtin_prefetch(sn_recent_home(&sector->recent, top_of(value, value_bits)));
            }
        }
        for (size_t i = at - STAGE; i < sn_min(at, count); i++) {
            const table_sector *sector = &sectors[sn_sector_of(keys[i])];
            if (sector->list.index != NULL) {
                sn_list_prefetch_bits(&sector->list, value_of(keys[i], value_bits));
            }
        }
        for (size_t i = at - 2 * STAGE; i < sn_min(at - STAGE, count); i++) {
            const table_sector *sector = &sectors[sn_sector_of(keys[i])];
            found[i] = sector->list.index != NULL &&
                       has_value(sector, value_of(keys[i], value_bits), value_bits, fast);
        }
    }
}

static SN_FAST void find_fast(const sn_table *table, const uint64_t *keys, size_t count,
                              bool *found) {
    find(table, keys, count, found, true);
}

void sn_table_find(const sn_table *table, const uint64_t *keys, size_t count, bool *found) {
    if (table->sectors == NULL) {
        for (size_t i = 0; i < count; i++) {
            found[i] = false;
        }
    } else if (table->fast) {
        find_fast(table, keys, count, found);
    } else {
        find(table, keys, count, found, false);
    }
}

seen_status sn_table_put(sn_table *table, const uint64_t *keys, size_t count, bool present) {
    SN_TRY(allocate_sectors(table));
    unsigned value_bits = table->value_bits;
    size_t prefetched = 0;
    for (size_t i = 0; i < count; i++) {
        for (; i % STAGE == 0 && prefetched < sn_min(i + 2 * STAGE, count); prefetched++) {
            const sn_recent *recent = &table->sectors[sn_sector_of(keys[prefetched])].recent;
            uint64_t value = value_of(keys[prefetched], value_bits);
            if (recent->slots != NULL) {
                __builtin_prefetch(sn_recent_home(recent, top_of(value, value_bits)));
            }
        }
        sn_recent *recent = &table->sectors[sn_sector_of(keys[i])].recent;
        if (recent->room == 0) {
            SN_TRY(renew(table, sn_sector_of(keys[i])));
        }
        uint64_t value = value_of(keys[i], value_bits);
        sn_recent_put(recent, top_of(value, value_bits), sn_edit(value, present));
        if (++table->puts >= table->puts_for_turn) {
            table->puts = 0;
            SN_TRY(renew(table, sn_arena_next(&table->arena)));
        }
    }
    return SEEN_OK;
}

/* ---- Whole sectors ---- */

seen_status sn_table_sector_bytes(sn_table *table, unsigned sector, seen_item *bytes,
                                  uint64_t *count) {
    const sn_list *list;
    SN_TRY(merge_in_place(table, sector, &list));
    *count = list != NULL ? list->count : 0;
    bytes->data = list != NULL ? (const void *)list->bytes : "";
    bytes->size = sn_list_stored_size(table->value_bits, *count);
    return SEEN_OK;
}

seen_status sn_table_load_sector(sn_table *table, unsigned sector, seen_item bytes) {
    SN_TRY(allocate_sectors(table));
    sn_list list;
    seen_status status = sn_list_read(table->value_bits, bytes, table->fast, &list);
    if (status == SEEN_ERR_FORMAT) {
        return sn_fail(status, "sector %u of a table is damaged: %s", sector, seen_last_error());
    }
    return status == SEEN_OK ? install(table, sector, &list) : status;
}

seen_status sn_table_list_sector(sn_table *table, unsigned sector, uint64_t **keys, size_t *count) {
    const sn_list *list;
    SN_TRY(merge_in_place(table, sector, &list));
    size_t total = list != NULL ? list->count : 0;
    uint64_t *listed = sn_allocate(total, sizeof *listed);
    if (listed == NULL) {
        return sn_out_of_memory();
    }
    if (total > 0) {
        sn_list_values(list, listed);
    }
    unsigned shift = 64 - SECTOR_BITS - table->value_bits;
    for (size_t i = 0; i < total; i++) {
        listed[i] = (uint64_t)sector << (64 - SECTOR_BITS) | listed[i] << shift;
    }
    *keys = listed;
    *count = total;
    return SEEN_OK;
}

/* ---- Sizes ---- */

uint64_t sn_table_stored_size(unsigned width, uint64_t items) {
    /* A list is cut into high and low parts where that makes it smallest. Low parts of under 7 bits
     * are left out, so that each item adds at least a byte. */
    uint64_t used = sn_min(items, SN_TABLE_SECTORS);
    uint64_t least = UINT64_MAX;
    for (unsigned low_bits = 7; low_bits <= width - SECTOR_BITS; low_bits++) {
        uint64_t zeros = used << (width - SECTOR_BITS - low_bits);
        uint64_t rest = (items % 8 * (low_bits + 1) + zeros) / 8 + used * 5;
        uint64_t size;
        if (!__builtin_mul_overflow(items / 8, low_bits + 1, &size) &&
            !__builtin_add_overflow(size, rest, &size)) {
            least = sn_min(least, size);
        }
    }
    return least;
}

uint64_t sn_table_memory_size(unsigned width, uint64_t items) {
    if (items == 0) {
        return sizeof(sn_table);
    }
    /* The index takes up to a bit an item. A block is rounded up to a whole bucket. */
    uint64_t buckets = buckets_for(items / SN_TABLE_SECTORS) + 1;
    uint64_t blocks = sn_table_stored_size(width, items) + items / 8 +
                      sn_min(items, SN_TABLE_SECTORS) * buckets * SN_BUCKET_SIZE;
    /* The arena has a gap, a merge needs copies of a list, and the last page may be huge. */
    uint64_t spare = blocks / 64 + sn_min(blocks, 2 << 20);
    return sizeof(sn_table) + SN_TABLE_SECTORS * sizeof(table_sector) + blocks + spare;
}
