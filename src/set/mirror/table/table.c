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
    EDITS_PER_TURN = 5 /* for each bucket; fuller buckets often overflow, which slows searches */
};

_Static_assert((int)SN_ARENA_BLOCKS == (int)SN_TABLE_SECTORS, "each sector has a block");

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

/* A sector has no block until it is first used. */
static bool has_block(const sn_table *table, unsigned number) {
    return table->arena.sizes[number] > 0;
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
        if (i != number && has_block(table, i)) {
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
    if (!has_block(table, number)) {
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
    if (!has_block(table, number)) {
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

/* Sectors with no block share an empty list and a bucket with no room, which are never written. So
 * a search does not have to ask whether its sector has a block. */
static seen_status allocate_sectors(sn_table *table) {
    static const uint32_t zeros[8];
    static const uint64_t bucket[SN_BUCKET_SLOTS] = {SN_NO_EDIT, SN_NO_EDIT, SN_NO_EDIT,
                                                     SN_NO_EDIT, SN_NO_EDIT, SN_NO_EDIT,
                                                     SN_NO_EDIT, SN_NO_EDIT};
    table->sectors = sn_allocate(SN_TABLE_SECTORS, sizeof *table->sectors);
    if (table->sectors == NULL) {
        return sn_out_of_memory();
    }
    for (unsigned i = 0; i < SN_TABLE_SECTORS; i++) {
        table->sectors[i] = (table_sector){{.index = (void *)zeros,
                                            .bytes = (void *)zeros,
                                            .low_bits = (uint8_t)table->value_bits},
                                           {.slots = (void *)bucket}};
    }
    return SEEN_OK;
}

/* ---- Keys ----
 *
 * A large table waits on memory. A search reads the index, the highs, the lows and a bucket, and
 * each read is likely to miss the cache. So each is a *stage*, which prefetches for the next stage.
 * The stages of a batch work DISTANCE keys apart, and take turns every BURST keys. Whole passes,
 * one after another, were a third slower, because memory was idle while a pass computed. */

enum {
    DISTANCE = 16,
    BURST = 8,
    UNDER_WAY = 128, /* a power of two, and at least 4 * DISTANCE + BURST */
    FEW = 8          /* up to this many keys, latency matters more than the number of misses */
};

typedef struct search {
    table_sector *sector;
    uint64_t value;
    sn_run run;
} search;

static SN_INLINE search search_for(table_sector *sectors, unsigned value_bits, uint64_t key) {
    return (search){.sector = &sectors[sn_sector_of(key)],
                    .value = key << SECTOR_BITS >> (64 - value_bits)};
}

static SN_INLINE uint64_t *home_of(search key, unsigned value_bits) {
    return sn_recent_home(&key.sector->recent, (uint32_t)(key.value << (64 - value_bits) >> 32));
}

/* Most keys are repeats that the list has, and only a removal could overrule the list for those. */
static SN_INLINE bool needs_bucket(search key, bool listed) {
    return !listed || key.sector->recent.has_removals;
}

static SN_INLINE bool after_edits(search key, unsigned value_bits, bool listed) {
    uint64_t edit =
        *sn_recent_slot(sn_recent_bucket(home_of(key, value_bits), key.value), key.value);
    return edit >> 1 == key.value ? edit & 1 : listed;
}

/* Prefetches all that it might need, and as early as it can. */
static SN_INLINE void find_few(table_sector *sectors, unsigned value_bits, const uint64_t *keys,
                               size_t count, bool *found, bool fast) {
    for (size_t i = 0; i < count; i++) {
        search key = search_for(sectors, value_bits, keys[i]);
        __builtin_prefetch(sn_list_entry(&key.sector->list, key.value));
        __builtin_prefetch(home_of(key, value_bits));
    }
    for (size_t i = 0; i < count; i++) {
        search key = search_for(sectors, value_bits, keys[i]);
        const sn_list *list = &key.sector->list;
        sn_list_prefetch_highs(list, key.value);
        sn_list_prefetch_lows(list, sn_list_guess_rank(list, key.value));
    }
    for (size_t i = 0; i < count; i++) {
        search key = search_for(sectors, value_bits, keys[i]);
        const sn_list *list = &key.sector->list;
        bool listed = sn_list_search(list, key.value, sn_list_run(list, key.value, fast)).found;
        found[i] = after_edits(key, value_bits, listed);
    }
}

/* Runs `i` over the keys of the burst that is `stage` stages behind `at`. While there is no such
 * burst yet, `i` wraps around to far above `count`. */
#define FOR_STAGE(i, stage, at, count)                                                             \
    for (size_t i = (at) - (size_t)(stage)*DISTANCE, end = sn_min((i) + BURST, count); (i) < end;  \
         (i)++)

static SN_INLINE void find_many(table_sector *sectors, unsigned value_bits, const uint64_t *keys,
                                size_t count, bool *found, bool fast) {
    search searches[UNDER_WAY];
    for (size_t at = 0; at < count + 4 * DISTANCE; at += BURST) {
        FOR_STAGE(i, 0, at, count) {
            search key = search_for(sectors, value_bits, keys[i]);
            /* A copy of the whole struct would go through the stack, and stall. */
            searches[i % UNDER_WAY].sector = key.sector;
            searches[i % UNDER_WAY].value = key.value;
            __builtin_prefetch(sn_list_entry(&key.sector->list, key.value));
        }
        FOR_STAGE(i, 1, at, count) {
            search key = searches[i % UNDER_WAY];
            sn_list_prefetch_highs(&key.sector->list, key.value);
        }
        FOR_STAGE(i, 2, at, count) {
            search *key = &searches[i % UNDER_WAY];
            sn_run run = sn_list_run(&key->sector->list, key->value, fast);
            /* An empty run needs no lows, so it reads the first, which are in the cache. */
            run.rank &= -(uint32_t)(run.count > 0);
            sn_list_prefetch_lows(&key->sector->list, run.rank);
            key->run = run;
        }
        FOR_STAGE(i, 3, at, count) {
            search key = searches[i % UNDER_WAY];
            bool listed = sn_list_search(&key.sector->list, key.value, key.run).found;
            if (needs_bucket(key, listed)) {
                __builtin_prefetch(home_of(key, value_bits));
            }
            found[i] = listed;
        }
        FOR_STAGE(i, 4, at, count) {
            search key = searches[i % UNDER_WAY];
            if (needs_bucket(key, found[i])) {
                found[i] = after_edits(key, value_bits, found[i]);
            }
        }
    }
}

static SN_INLINE void find(const sn_table *table, const uint64_t *keys, size_t count, bool *found,
                           bool fast) {
    if (count <= FEW) {
        find_few(table->sectors, table->value_bits, keys, count, found, fast);
    } else {
        find_many(table->sectors, table->value_bits, keys, count, found, fast);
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
    if (count > 0 && table->sectors == NULL) {
        SN_TRY(allocate_sectors(table));
    }
    table_sector *sectors = table->sectors;
    unsigned value_bits = table->value_bits;
    size_t ahead = 0;
    for (size_t i = 0; i < count; i++) {
        for (; i % BURST == 0 && ahead < sn_min(i + DISTANCE + BURST, count); ahead++) {
            __builtin_prefetch(home_of(search_for(sectors, value_bits, keys[ahead]), value_bits));
        }
        search key = search_for(sectors, value_bits, keys[i]);
        if (key.sector->recent.room == 0) {
            SN_TRY(renew(table, sn_sector_of(keys[i])));
        }
        sn_recent_put(&key.sector->recent, home_of(key, value_bits), sn_edit(key.value, present));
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
    if (table->sectors == NULL) {
        SN_TRY(allocate_sectors(table));
    }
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
    /* The arena has a gap, a merge needs copies of a list, and the last page is partly used.
     * That is a huge page once the arena nears 2 MiB. */
    uint64_t spare = blocks / 64 + (blocks > 3 << 19 ? 2 << 20 : 4096);
    return sizeof(sn_table) + SN_TABLE_SECTORS * sizeof(table_sector) + blocks + spare;
}
