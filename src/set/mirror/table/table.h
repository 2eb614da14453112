/* A table is an exact set of *fingerprints* in memory. An item's fingerprint is the top `width`
 * bits of the `place` of its hash. The functions here take and give 64-bit *keys*: a key's top
 * `width` bits are a fingerprint, and its other bits are ignored, or are given as 0.
 *
 * The top 8 bits of a key choose one of 256 *sectors*, which are stored and loaded one by one.
 *
 * A table does no I/O and has no lock. Threads may call the functions that take a const table at
 * the same time. After SEEN_ERR_MEMORY, a table can only be freed. */
#ifndef SEEN_SET_MIRROR_TABLE_TABLE_H
#define SEEN_SET_MIRROR_TABLE_TABLE_H

#include <stdbool.h>

#include "seen.h"

enum {
    SN_TABLE_SECTORS = 256,
    SN_MIN_WIDTH = 16,
    SN_MAX_WIDTH = 64
};

static inline unsigned sn_sector_of(uint64_t key) {
    return (unsigned)(key >> 56);
}

/* The key with its bits below the fingerprint set to 0. */
static inline uint64_t sn_fingerprint(uint64_t key, unsigned width) {
    return key & UINT64_MAX << (64 - width);
}

typedef struct sn_table sn_table;

/* Makes an empty table, which takes little memory. The result is NULL if memory runs out. */
sn_table *sn_table_new(unsigned width);
/* Makes a table that uses no special instructions of this CPU, so that tests can compare the two.
 */
sn_table *sn_table_new_portable(unsigned width);
/* `table` may be NULL. */
void sn_table_free(sn_table *table);

/* ---- Keys ---- */

/* Sets found[i] to whether the table has keys[i]. */
void sn_table_find(const sn_table *table, const uint64_t *keys, size_t count, bool *found);

/* Adds the keys, or removes them unless `present` is set. It does not matter whether the table has
 * them already, or whether a key comes twice. */
seen_status sn_table_put(sn_table *table, const uint64_t *keys, size_t count, bool present);

/* ---- Whole sectors ---- */

/* Gives the sector's stored form, and how many fingerprints it has. An empty sector has a size of
 * 0. The bytes are the table's own, and last until the table next changes. */
seen_status sn_table_sector_bytes(sn_table *table, unsigned sector, seen_item *bytes,
                                  uint64_t *count);

/* Replaces the sector with a copy of a stored form. That comes from a store, and is not trusted. If
 * it is not valid for this width, the status is SEEN_ERR_FORMAT, and the sector stays as it was. */
seen_status sn_table_load_sector(sn_table *table, unsigned sector, seen_item bytes);

/* Gives the sector's fingerprints as keys, in rising order. The caller frees `*keys`. */
seen_status sn_table_list_sector(sn_table *table, unsigned sector, uint64_t **keys, size_t *count);

/* ---- Sizes ---- */

/* About how many bytes the stored forms of all sectors take, with this many random fingerprints.
 * The result is 0 for no items, and is larger for each further item. So it counts at least a byte
 * for each item, which is too much for a table that has over 1/128 of all possible fingerprints. */
uint64_t sn_table_stored_size(unsigned width, uint64_t items);

/* About how many bytes of memory such a table takes at most, as it is being filled. */
uint64_t sn_table_memory_size(unsigned width, uint64_t items);

#endif
