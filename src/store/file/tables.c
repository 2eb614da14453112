/* Finds the tables of a mirrored filter, and reads and writes their records; see tables.h. */
#include "store/file/tables.h"

#include "util/error.h"

enum {
    CHECK_BITS = 24, /* the low bits of a table's word; the rest is the number of its first page */
    OFFSET_BITS = 52
};

static uint64_t table_word(const sn_file_store *file, size_t word_at, uint64_t page) {
    uint8_t parts[24];
    sn_put(parts, 8, file->id);
    sn_put(parts + 8, 8, word_at);
    sn_put(parts + 16, 8, page);
    return page << CHECK_BITS | sn_checksum(parts, sizeof parts) >> (64 - CHECK_BITS);
}

static uint64_t table_size(size_t word_at) {
    return word_at == SN_FILE_CHUNKS_AT ? SN_CHUNK_TABLE_SIZE : SN_SECTOR_TABLE_SIZE;
}

/* False if the directory's word is 0 or is damaged. */
static bool read_table_word(const sn_file_store *file, size_t word_at, sn_extent *extent) {
    uint64_t word = sn_get(file->mapping.bytes + word_at, 8);
    *extent = (sn_extent){(word >> CHECK_BITS) * SN_FILE_ALIGNMENT, table_size(word_at)};
    return extent->offset >= SN_FILE_DIRECTORY_SIZE &&
           word == table_word(file, word_at, word >> CHECK_BITS);
}

seen_status sn_file_table(const sn_file_store *file, size_t word_at, uint8_t **table) {
    sn_extent extent;
    *table = NULL;
    if (sn_get(file->mapping.bytes + word_at, 8) == 0) {
        return SEEN_OK;
    }
    if (!read_table_word(file, word_at, &extent)) {
        return sn_store_damaged(&file->store, "its directory does not decode");
    }
    if (!sn_file_contains(file, extent)) {
        return sn_store_damaged(&file->store, "it is truncated");
    }
    *table = file->mapping.bytes + extent.offset;
    return SEEN_OK;
}

void sn_file_commit_table(sn_file_store *file, size_t word_at, uint64_t offset) {
    sn_file_commit(file->mapping.bytes + word_at,
                   table_word(file, word_at, offset / SN_FILE_ALIGNMENT));
}

/* The record's own offset is mixed in, so that a record is sound only where it was written. */
static uint64_t record_checksum(const sn_file_store *file, const uint8_t *record, size_t size) {
    return (sn_checksum(record, size - 8) ^ (uint64_t)(record - file->mapping.bytes)) | 1;
}

void sn_file_commit_record(const sn_file_store *file, uint8_t *record, size_t size,
                           sn_extent extent) {
    sn_put(record, 8, extent.offset);
    sn_put(record + 8, 8, extent.size);
    sn_file_commit(record + size - 8, record_checksum(file, record, size));
}

bool sn_file_read_record(const sn_file_store *file, const uint8_t *record, size_t size,
                         sn_extent *extent) {
    uint64_t checksum = sn_get(record + size - 8, 8);
    *extent = (sn_extent){sn_get(record, 8), sn_get(record + 8, 8)};
    return checksum != 0 && checksum == record_checksum(file, record, size) &&
           extent->offset >= SN_FILE_DIRECTORY_SIZE && extent->size != 0 &&
           (extent->offset | extent->size) >> OFFSET_BITS == 0;
}

/* Lists a table's own extent. It returns the table, or NULL if its records cannot be read. */
static uint8_t *list_table(const sn_file_store *file, size_t word_at, sn_extent *extents,
                           size_t *count) {
    if (!read_table_word(file, word_at, &extents[*count])) {
        return NULL;
    }
    sn_extent extent = extents[(*count)++];
    return sn_file_contains(file, extent) ? file->mapping.bytes + extent.offset : NULL;
}

size_t sn_file_table_extents(const sn_file_store *file, sn_extent extents[SN_MAX_TABLE_EXTENTS]) {
    size_t count = 0;
    uint8_t *table = list_table(file, SN_FILE_CHUNKS_AT, extents, &count);
    for (sn_file_list_kind list = 0; table != NULL && list < SN_LISTS; list++) {
        for (size_t i = 0; i < SN_MAX_CHUNKS; i++) {
            count += sn_file_read_record(file, sn_chunk_record(table, list, i),
                                         SN_CHUNK_RECORD_SIZE, &extents[count]);
        }
    }
    table = list_table(file, SN_FILE_SECTORS_AT, extents, &count);
    for (size_t i = 0; table != NULL && i < SN_SECTORS; i++) {
        uint8_t *slot = table + i * SN_SECTOR_SLOT_SIZE;
        for (size_t which = 0; which < 2; which++) {
            count += sn_sector_role(slot, which) != 0 &&
                     sn_file_read_record(file, sn_sector_record(slot, which), SN_SECTOR_RECORD_SIZE,
                                         &extents[count]);
        }
    }
    return count;
}
