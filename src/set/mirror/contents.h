/* The *contents* of a mirror: its tables in memory, as of some position in the log. This does no
 * I/O.
 *
 * Contents begin at a position, their `start`, and are given every record from there on. A sector
 * is *loaded* from any version of it that is not older than the start. Until then its changes wait,
 * and they are replayed over that version. Replaying a change that the version has already does no
 * harm, since the last change to a fingerprint decides. */
#ifndef SEEN_SET_MIRROR_CONTENTS_H
#define SEEN_SET_MIRROR_CONTENTS_H

#include "set/mirror/record.h"

_Static_assert((int)SN_SECTORS == (int)SN_TABLE_SECTORS, "a stored sector has that of each table");

/* A list of keys, which is empty when zeroed. Its owner frees `keys`. */
typedef struct sn_keys {
    uint64_t *keys;
    size_t count;
    size_t room;
} sn_keys;

seen_status sn_keys_append(sn_keys *list, const uint64_t *keys, size_t count);

typedef struct sn_held_table {
    sn_table_info info; /* without its items and its limit, which are in the log's state */
    sn_table *table;
    sn_keys *waiting; /* NULL, or the changes that wait for each sector */
    uint64_t surplus; /* what this worker has yet to say in a record of the kind SN_RECORD_COUNT */
    /* NULL, or the items that this worker won here with a record whose call had failed by then. It
     * *owes* each of these wins to the next add of that item. */
    sn_table *owed;
    size_t owed_count;
} sn_held_table;

/* A forget or a clear, which is kept so that healing after a rollback can respect it. */
typedef struct sn_kept_removal {
    sn_removal removal;
    bool is_clear;
    sn_keys forgotten;
} sn_kept_removal;

typedef struct sn_contents {
    sn_position start;
    size_t table_count;
    sn_held_table tables[SN_MAX_TABLES];
    bool is_loaded[SN_SECTORS];
    unsigned loaded_count;
    size_t owed_count; /* in all tables */
    sn_keys named;     /* the versions that the log has named, while some sector was not loaded */
    /* A sector was loaded from a *stray* version, which is newer than any that the log has named.
     * The log was then rolled back without that sector, which may have items that the log has lost.
     */
    bool has_stray;
    bool must_recount; /* the tables may have more items than the log has counted */

    sn_kept_removal *removals; /* the latest, in order */
    size_t removal_count;
    size_t removal_bytes;
    sn_removal removal_before; /* the last removal that is not among those */
} sn_contents;

/* Makes contents that start at the state's position. `*contents` is set only on success. */
seen_status sn_contents_new(const sn_log_state *state, sn_contents **contents);
/* `contents` may be NULL. */
void sn_contents_free(sn_contents *contents);

/* Returns NULL if there is no such table. */
sn_held_table *sn_held_table_of(sn_contents *contents, uint64_t id);

/* Applies a record that is not void. `after` is the state after it. On failure the contents can
 * only be freed. */
seen_status sn_contents_apply(sn_contents *contents, const sn_log_state *after,
                              const sn_log_record *record);

/* Sets found[i] to whether any table from the generation `first_live` on has keys[i]. That is false
 * in a sector that is not loaded. `count` is at most SN_RECORD_KEYS. */
void sn_contents_find(const sn_contents *contents, uint64_t first_live, const uint64_t *keys,
                      size_t count, bool *found);

/* Adds a key to the wins that are owed in a table, or removes it. A forget removes it too. */
seen_status sn_set_owed(sn_contents *contents, sn_held_table *held, uint64_t key, bool is_owed);
bool sn_is_owed(const sn_held_table *held, uint64_t key);

/* ---- Sectors ---- */

/* Whether the log has named this version of a sector that is not loaded, from the start on. */
bool sn_was_named(const sn_contents *contents, const sn_sector *sector);

/* Sets the `bytes` and `size` of a loaded sector. The bytes are NULL at first, or a buffer from an
 * earlier call, and the caller frees them. If `tables` is not NULL, only those tables are included,
 * and the count of each is raised by its fingerprints in this sector. */
seen_status sn_contents_encode(sn_contents *contents, sn_tables *tables, sn_sector *sector);

/* Loads a sector from its stored bytes, or as empty if there are none. The bytes of tables that the
 * contents do not have are ignored, unless `adopted` is given. Such tables are then added to it,
 * and to the contents. After SEEN_ERR_FORMAT the sector is still not loaded, and after any other
 * failure the contents can only be freed. */
seen_status sn_contents_load(sn_contents *contents, unsigned sector, seen_item bytes,
                             sn_tables *adopted);

/* Frees a sector's fingerprints. The contents then take no more records. */
void sn_contents_unload(sn_contents *contents, unsigned sector);

#endif
