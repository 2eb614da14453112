/* The two tables that say where a mirrored filter's bytes lie. The directory names each table by
 * one word, and each table names further extents:
 *
 *   directory ─┬─ chunk table ─── the chunks of the log, and those of the manifest (list.h)
 *              └─ sector table ── the bytes of each sector (sectors.c)
 *
 * Each word and each record has a checksum. One that fails it names nothing, so damage is an error
 * only for an operation that needs what was lost, and the file can still be opened and repaired.
 * All these functions need the lock to be held. */
#ifndef SEEN_STORE_FILE_TABLES_H
#define SEEN_STORE_FILE_TABLES_H

#include "store/file/state.h"
#include "store/log.h"

/* ---- The chunk table ---- */

/* It has a head for each of the two lists, and then each list's records, in no order. Both heads
 * lie in one sector of the disk, so a power cut keeps the order of their changes. */
typedef enum sn_file_list_kind {
    SN_LOG,
    SN_MANIFEST,
    SN_LISTS
} sn_file_list_kind;

enum {
    SN_LIST_HEAD_SIZE = 32,
    SN_MAX_CHUNKS = 127, /* in each list */
    SN_CHUNK_RECORD_SIZE = 32,
    SN_CHUNK_FIRST_AT = 16, /* in a record: the position in the list of the chunk's first entry */
    SN_CHUNK_TABLE_SIZE = SN_LISTS * (SN_LIST_HEAD_SIZE + SN_MAX_CHUNKS * SN_CHUNK_RECORD_SIZE)
};

static inline uint8_t *sn_chunk_record(uint8_t *table, sn_file_list_kind list, size_t index) {
    return table + (size_t)SN_LISTS * SN_LIST_HEAD_SIZE +
           ((size_t)list * SN_MAX_CHUNKS + index) * SN_CHUNK_RECORD_SIZE;
}

/* ---- The sector table ---- */

/* It has a slot for each sector. A slot starts with a word, whose last two bytes are the roles of
 * the two records that follow. A role of 0 means that the record is unused. */
enum {
    SN_SECTOR_SLOT_SIZE = 128,
    SN_SECTOR_RECORD_SIZE = 48,
    SN_SECTOR_TABLE_SIZE = SN_SECTORS * SN_SECTOR_SLOT_SIZE
};

static inline uint8_t sn_sector_role(const uint8_t *slot, size_t which) {
    return slot[6 + which];
}

static inline uint8_t *sn_sector_record(uint8_t *slot, size_t which) {
    return slot + 8 + which * SN_SECTOR_RECORD_SIZE;
}

/* ---- Both tables ---- */

enum {
    SN_MAX_TABLE_EXTENTS = 2 + SN_LISTS * SN_MAX_CHUNKS + 2 * SN_SECTORS
};

/* `word_at` is SN_FILE_CHUNKS_AT or SN_FILE_SECTORS_AT. The table is NULL if the file has none, and
 * also after a failure, which means damage. */
seen_status sn_file_table(const sn_file_store *file, size_t word_at, uint8_t **table);
void sn_file_commit_table(sn_file_store *file, size_t word_at, uint64_t offset);

/* A record starts with an extent's offset and size, and ends with its checksum, which is 0 in an
 * unused record. This writes the extent, and then commits the checksum. */
void sn_file_commit_record(const sn_file_store *file, uint8_t *record, size_t size,
                           sn_extent extent);
/* False if the record is unused or damaged. Otherwise the extent may still end beyond the file. */
bool sn_file_read_record(const sn_file_store *file, const uint8_t *record, size_t size,
                         sn_extent *extent);

/* Lists the tables, and the extents that they name. It returns their number. */
size_t sn_file_table_extents(const sn_file_store *file, sn_extent extents[SN_MAX_TABLE_EXTENTS]);

#endif
