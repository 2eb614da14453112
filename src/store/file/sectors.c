/* Keeps a mirrored filter's sectors in a file. store/log.h says what each operation does.
 *
 * Each version of a sector is one extent, and readers see only the *current* version. The slot of a
 * sector has two records, so that a version can be replaced safely even if the power fails:
 *
 *   1. The new version is named as *incoming*, and its bytes are written.
 *   2. The file is synced. One word then makes the new version current, and the old one *outgoing*.
 *   3. The file is synced again, and the outgoing version is freed.
 *
 * The lock is not held during a sync, and bytes are copied in pieces, so that other workers never
 * wait long. Each step therefore checks that no other writer has changed the slot. What a killed
 * writer leaves in a slot is freed by the next writer of that sector. */
#include <inttypes.h>

#include "store/file/tables.h"
#include "util/error.h"
#include "util/system.h"

typedef enum sector_role {
    UNUSED = 0,
    INCOMING = 'I',
    CURRENT = 'C',
    OUTGOING = 'O'
} sector_role;

/* The words of a record, after its extent. */
enum {
    TERM_AT = 16,
    ENTRY_AT = 24,
    CHECKSUM_AT = 32
};

enum {
    NONE = 2, /* as the index of a record in a slot */
    PIECE_SIZE = 4 << 20,
    PAUSE_US = 50 /* between pieces, in which a thread that waits can take the lock */
};

/* ---- Slots ---- */

/* Takes the lock, and gives the sector table, or NULL if the file has none. On failure the lock is
 * not held. */
static seen_status lock_table(sn_file_store *file, bool write, uint8_t **table) {
    SN_TRY(sn_file_lock(file, write));
    seen_status status = sn_file_table(file, SN_FILE_SECTORS_AT, table);
    return status == SEEN_OK ? SEEN_OK : sn_file_unlock(file, status);
}

static uint8_t *slot_of(uint8_t *table, const sn_sector *sector) {
    return table + (size_t)sector->index * SN_SECTOR_SLOT_SIZE;
}

/* The index of the slot's record that has this role, or NONE. */
static size_t find_role(const uint8_t *slot, sector_role role) {
    return sn_sector_role(slot, 0) == role ? 0 : sn_sector_role(slot, 1) == role ? 1 : NONE;
}

static bool roles_decode(const uint8_t *slot) {
    for (size_t which = 0; which < 2; which++) {
        uint8_t role = sn_sector_role(slot, which);
        if (role != UNUSED && ((role != INCOMING && role != CURRENT && role != OUTGOING) ||
                               role == sn_sector_role(slot, 1 - which))) {
            return false;
        }
    }
    return true;
}

/* Commits the role of record `which`, and that of the other record. */
static void commit_roles(uint8_t *slot, size_t which, uint64_t role, uint64_t other_role) {
    sn_file_commit(slot, which == 0 ? role << 8 | other_role : other_role << 8 | role);
}

static void commit_role(uint8_t *slot, size_t which, sector_role role) {
    commit_roles(slot, which, role, sn_sector_role(slot, 1 - which));
}

/* Reads the record that has this role. False if there is none, or if it is damaged. */
static bool read_version(const sn_file_store *file, uint8_t *slot, sector_role role,
                         sn_sector *stored, sn_extent *extent) {
    size_t which = find_role(slot, role);
    if (which == NONE) {
        return false;
    }
    const uint8_t *record = sn_sector_record(slot, which);
    *stored = (sn_sector){
        .version = {(uint32_t)sn_get(record + TERM_AT, 8), sn_get(record + ENTRY_AT, 8)},
        .size = sn_get(record + 8, 8),
        .checksum = sn_get(record + CHECKSUM_AT, 8)};
    return sn_file_read_record(file, record, SN_SECTOR_RECORD_SIZE, extent) &&
           sn_file_contains(file, *extent);
}

/* Whether exactly this version of the sector has the role. If so, it gives the version's extent. */
static bool has_role(const sn_file_store *file, uint8_t *table, const sn_sector *sector,
                     sector_role role, sn_extent *extent) {
    sn_sector stored;
    return table != NULL && read_version(file, slot_of(table, sector), role, &stored, extent) &&
           stored.version.term == sector->version.term &&
           stored.version.entry == sector->version.entry && stored.size == sector->size;
}

/* Whether the version that has this role is sound, and is not before `version`. */
static bool is_at_least(const sn_file_store *file, uint8_t *slot, sector_role role,
                        sn_version version) {
    sn_sector stored;
    sn_extent extent;
    return read_version(file, slot, role, &stored, &extent) &&
           !sn_version_is_before(stored.version, version);
}

/* Frees the version that has this role, if any. That may move the mapping, so this returns the
 * table afresh. */
static uint8_t *drop_version(sn_file_store *file, uint8_t *table, const sn_sector *sector,
                             sector_role role) {
    uint64_t table_offset = (uint64_t)(table - file->mapping.bytes);
    uint8_t *slot = slot_of(table, sector);
    size_t which = find_role(slot, role);
    if (which != NONE) {
        const uint8_t *record = sn_sector_record(slot, which);
        commit_role(slot, which, UNUSED);
        sn_file_free(file, sn_get(record, 8), sn_get(record + 8, 8));
    }
    return file->mapping.bytes + table_offset;
}

/* ---- Reading ---- */

/* A sector that is cut off, or whose record does not decode, has no version. The caller then takes
 * it for lost, and can write it again. */
static void find_sector(const sn_file_store *file, uint8_t *slot, sn_sector *sector) {
    sn_sector stored;
    sn_extent extent;
    if (roles_decode(slot) && find_role(slot, CURRENT) != NONE &&
        read_version(file, slot, CURRENT, &stored, &extent) &&
        !sn_version_is_before(sector->version, stored.version)) {
        sector->version = stored.version;
        sector->size = stored.size;
        sector->checksum = stored.checksum;
        sector->done = true;
    }
}

seen_status sn_file_find_sectors(sn_store *store, sn_sector *sectors, size_t count, bool optional) {
    (void)optional;
    sn_file_store *file = sn_file_of(store);
    uint8_t *table;
    SN_TRY(sn_file_lock(file, false));
    (void)sn_file_table(file, SN_FILE_SECTORS_AT, &table); /* without it, every sector is lost */
    for (size_t i = 0; i < count; i++) {
        sectors[i].done = false;
        if (table != NULL) {
            find_sector(file, slot_of(table, &sectors[i]), &sectors[i]);
        }
    }
    return sn_file_unlock(file, SEEN_OK);
}

/* Reads the bytes of a current version, or writes those of an incoming version. It sets `done` if
 * the version kept that role until the last piece. */
static seen_status copy_bytes(sn_file_store *file, sn_sector *sector, sector_role role) {
    sector->done = false;
    for (uint64_t at = 0; at < sector->size; at += PIECE_SIZE) {
        uint8_t *table;
        sn_extent extent;
        if (at > 0) {
            sn_sleep_us(PAUSE_US);
        }
        SN_TRY(lock_table(file, role == INCOMING, &table));
        if (!has_role(file, table, sector, role, &extent)) {
            return sn_file_unlock(file, SEEN_OK);
        }
        seen_status status =
            sn_mapping_copy(&file->mapping, role == INCOMING, extent.offset + at,
                            sector->bytes + at, sn_min(sector->size - at, PIECE_SIZE));
        SN_TRY(sn_file_unlock(file, status));
    }
    sector->done = true;
    return SEEN_OK;
}

seen_status sn_file_read_sectors(sn_store *store, sn_sector *sectors, size_t count) {
    for (size_t i = 0; i < count; i++) {
        SN_TRY(copy_bytes(sn_file_of(store), &sectors[i], CURRENT));
    }
    return SEEN_OK;
}

/* ---- Writing and deleting ---- */

/* Frees the outgoing versions of these sectors, once the disk too has them as outgoing. A slot that
 * changes during the sync is left to the writer who changed it. */
static seen_status free_outgoing(sn_file_store *file, const sn_sector *sectors, size_t count) {
    uint64_t before[SN_SECTORS] = {0}; /* the checksum of each slot that has an outgoing version */
    bool found = false;
    uint8_t *table;
    SN_TRY(lock_table(file, false, &table));
    for (size_t i = 0; table != NULL && i < count; i++) {
        const uint8_t *slot = slot_of(table, &sectors[i]);
        if (find_role(slot, OUTGOING) != NONE) {
            before[sectors[i].index] = sn_checksum(slot, SN_SECTOR_SLOT_SIZE);
            found = true;
        }
    }
    (void)sn_file_unlock(file, SEEN_OK);
    if (!found) {
        return SEEN_OK;
    }
    SN_TRY(sn_file_sync(file));
    SN_TRY(lock_table(file, true, &table));
    for (size_t i = 0; table != NULL && i < count; i++) {
        if (before[sectors[i].index] ==
            sn_checksum(slot_of(table, &sectors[i]), SN_SECTOR_SLOT_SIZE)) {
            table = drop_version(file, table, &sectors[i], OUTGOING);
        }
    }
    return sn_file_unlock(file, SEEN_OK);
}

/* Makes an empty sector table, unless the file has a table that can be found. That happens once in
 * a file's life, so it may keep the lock while it syncs. */
static seen_status ensure_table(sn_file_store *file) {
    uint8_t *table;
    uint64_t offset;
    (void)sn_file_table(file, SN_FILE_SECTORS_AT, &table);
    if (table == NULL) {
        SN_TRY(sn_file_allocate(file, SN_SECTOR_TABLE_SIZE, &offset));
        SN_TRY(sn_file_sync(file));
        sn_file_commit_table(file, SN_FILE_SECTORS_AT, offset);
    }
    return SEEN_OK;
}

/* Names an extent for the sector as incoming, and sets `done`, unless the version is refused. A
 * damaged version is no obstacle, so writing a sector repairs its slot. */
static seen_status name_incoming(sn_file_store *file, uint8_t *table, sn_sector *sector) {
    uint8_t *slot = slot_of(table, sector);
    if (!roles_decode(slot)) {
        commit_roles(slot, 0, UNUSED, UNUSED);
    }
    /* An outgoing version is left only if another writer is at this sector right now. */
    if (find_role(slot, OUTGOING) != NONE || is_at_least(file, slot, CURRENT, sector->version) ||
        is_at_least(file, slot, INCOMING, sector->version)) {
        return SEEN_OK;
    }
    table = drop_version(file, table, sector, INCOMING);
    uint64_t table_offset = (uint64_t)(table - file->mapping.bytes);
    sn_extent extent = {.size = sector->size};
    SN_TRY(sn_file_allocate_packed(file, extent.size, &extent.offset));
    slot = slot_of(file->mapping.bytes + table_offset, sector);
    size_t which = find_role(slot, CURRENT) == 0 ? 1 : 0;
    uint8_t *record = sn_sector_record(slot, which);
    sn_put(record + TERM_AT, 8, sector->version.term);
    sn_put(record + ENTRY_AT, 8, sector->version.entry);
    sn_put(record + CHECKSUM_AT, 8, sector->checksum);
    sn_file_commit_record(file, record, SN_SECTOR_RECORD_SIZE, extent);
    commit_role(slot, which, INCOMING);
    sector->done = true;
    return SEEN_OK;
}

static seen_status write_incoming(sn_file_store *file, sn_sector *sector) {
    uint8_t *table;
    SN_TRY(lock_table(file, true, &table));
    SN_TRY(sn_file_unlock(file, table == NULL ? SEEN_OK : name_incoming(file, table, sector)));
    return sector->done ? copy_bytes(file, sector, INCOMING) : SEEN_OK;
}

/* Makes current the versions that were written whole, and that are still incoming. */
static seen_status make_current(sn_file_store *file, sn_sector *sectors, size_t count) {
    uint8_t *table = NULL;
    seen_status status = sn_file_sync(file);
    if (status == SEEN_OK) {
        status = lock_table(file, true, &table);
    }
    for (size_t i = 0; i < count; i++) {
        sn_extent extent;
        sectors[i].done = sectors[i].done && has_role(file, table, &sectors[i], INCOMING, &extent);
        if (sectors[i].done) {
            uint8_t *slot = slot_of(table, &sectors[i]);
            size_t which = find_role(slot, INCOMING);
            commit_roles(slot, which, CURRENT,
                         sn_sector_role(slot, 1 - which) == UNUSED ? UNUSED : OUTGOING);
        }
    }
    return status == SEEN_OK ? sn_file_unlock(file, SEEN_OK) : status;
}

seen_status sn_file_write_sectors(sn_store *store, sn_sector *sectors, size_t count) {
    sn_file_store *file = sn_file_of(store);
    for (size_t i = 0; i < count; i++) {
        sectors[i].done = false;
    }
    SN_TRY(sn_file_lock(file, true));
    SN_TRY(sn_file_unlock(file, ensure_table(file)));
    SN_TRY(free_outgoing(file, sectors, count));
    /* If the disk fills, the sectors that fitted still replace their old versions. */
    sn_failure failure = {0};
    for (size_t i = 0; i < count && failure.status == SEEN_OK; i++) {
        sn_failure_keep(&failure, write_incoming(file, &sectors[i]));
    }
    sn_failure_keep(&failure, make_current(file, sectors, count));
    sn_failure_keep(&failure, free_outgoing(file, sectors, count));
    return sn_failure_restore(&failure);
}

seen_status sn_file_delete_older(sn_store *store, const sn_sector *sectors, size_t count) {
    sn_file_store *file = sn_file_of(store);
    uint8_t *table;
    SN_TRY(free_outgoing(file, sectors, count)); /* a slot has room for one outgoing version */
    SN_TRY(lock_table(file, true, &table));
    for (size_t i = 0; table != NULL && i < count; i++) {
        if (!is_at_least(file, slot_of(table, &sectors[i]), INCOMING, sectors[i].version)) {
            table = drop_version(file, table, &sectors[i], INCOMING);
        }
        uint8_t *slot = slot_of(table, &sectors[i]);
        sn_sector stored;
        sn_extent extent;
        if (find_role(slot, OUTGOING) == NONE &&
            read_version(file, slot, CURRENT, &stored, &extent) &&
            sn_version_is_before(stored.version, sectors[i].version)) {
            commit_role(slot, find_role(slot, CURRENT), OUTGOING);
        }
    }
    (void)sn_file_unlock(file, SEEN_OK);
    return free_outgoing(file, sectors, count);
}
