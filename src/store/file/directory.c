/* Reads the file's directory, and allocates and frees the extents that it names.
 *
 * There is no list of free space. Whatever the directory and its tables do not name is free, so a
 * process that is killed before it commits an extent leaks nothing. A new extent goes into the
 * first gap that is large enough, or else at the end of the file. Another program may have changed
 * the file, so every offset in the directory is checked before it is used. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "store/file/tables.h"
#include "util/error.h"

enum {
    MAX_EXTENTS = SN_MAX_LAYERS + 1 + SN_MAX_TABLE_EXTENTS /* the 1 is for the lease table */
};

static seen_status fail_as_truncated(const sn_file_store *file) {
    return sn_store_damaged(&file->store, "it is truncated");
}

/* ---- The lock and the marks ---- */

/* Checks that the path still leads to the open file, and that the file still holds this filter. */
static seen_status check_identity(const sn_file_store *file) {
    if (file->mapping.is_displaced) {
        return sn_fail(SEEN_ERR_LOST, "%s was deleted, moved or replaced since it was opened",
                       file->mapping.name);
    }
    if (file->mapping.size < SN_FILE_DIRECTORY_SIZE) {
        return fail_as_truncated(file);
    }
    if (!sn_root_is_same(file->root, file->mapping.bytes)) {
        return sn_store_replaced(&file->store);
    }
    return SEEN_OK;
}

seen_status sn_file_lock(sn_file_store *file, bool write) {
    SN_TRY(sn_mapping_lock(&file->mapping, write));
    seen_status status = check_identity(file);
    if (status != SEEN_OK) {
        return sn_file_unlock(file, status);
    }
    uint8_t *checksum = file->mapping.bytes + SN_FILE_CHECKSUM_AT;
    if (write && sn_get(checksum, 8) != 0) {
        sn_file_commit(checksum, 0);
    }
    return SEEN_OK;
}

seen_status sn_file_unlock(sn_file_store *file, seen_status status) {
    sn_mapping_unlock(&file->mapping);
    return status;
}

seen_status sn_file_sync(const sn_file_store *file) {
    if (file->staged || fdatasync(file->mapping.fd) == 0) {
        return SEEN_OK;
    }
    return sn_fail_errno(errno, "write", file->mapping.name);
}

seen_status sn_file_marks(sn_file_store *file, sn_marks *marks) {
    if (!sn_marks_decode(file->mapping.bytes + SN_FILE_MARKS_AT, SN_MARKS_SIZE, marks)) {
        return sn_store_damaged(&file->store, "its marks do not decode");
    }
    marks->epoch = 0;
    marks->at[SN_CLEARED] = sn_get(file->mapping.bytes + SN_FILE_CLEARED_AT, 8);
    marks->at[SN_FALLBACK] = sn_get(file->mapping.bytes + SN_FILE_FALLBACK_MARK_AT, 8) & INT64_MAX;
    marks->at[SN_LOG_BEGUN] = sn_get(file->mapping.bytes + SN_FILE_LOG_BEGUN_AT, 8) != 0;
    uint64_t queue_writes = sn_get(file->mapping.bytes + SN_FILE_HAS_QUEUE_AT, 8);
    marks->at[SN_HAS_QUEUE] = queue_writes >> 60 == 0 ? queue_writes : 1; /* more is damage */
    sn_store_remember_marks(&file->store, marks);
    atomic_store_explicit(&file->store.lease_bytes, sn_file_lease_extent(file).size,
                          memory_order_relaxed);
    return SEEN_OK;
}

/* ---- Finding extents ---- */

/* The slots are a ring, since a filter with a window makes and retires layers for ever. */
static uint8_t *slot_of(const sn_file_store *file, uint64_t number) {
    return file->mapping.bytes + SN_FILE_SLOTS_AT + number % SN_MAX_LAYERS * SN_FILE_SLOT_SIZE;
}

/* The bytes from one shard to the next. A shard's header lies at the end of one extra block, so
 * that the real blocks stay aligned. */
static size_t stride_of(const sn_geometry *geometry) {
    return geometry->block_size + sn_blocks_size(geometry);
}

static uint64_t extent_size(const sn_geometry *geometry) {
    return sn_round_up_to_page((uint64_t)geometry->shards * stride_of(geometry));
}

/* The blocks of a layer whose extent starts at `offset`. */
static sn_bitmap bitmap_at(const sn_file_store *file, const sn_geometry *geometry,
                           uint64_t offset) {
    return (sn_bitmap){*geometry, file->mapping.bytes + offset + geometry->block_size,
                       stride_of(geometry)};
}

/* Checks that the extent is aligned, and lies between the directory and the file's end. */
static seen_status check_extent(const sn_file_store *file, sn_extent extent) {
    if (extent.offset < SN_FILE_DIRECTORY_SIZE || extent.offset % SN_FILE_ALIGNMENT != 0) {
        return sn_store_damaged(&file->store, "its directory does not decode");
    }
    return sn_file_contains(file, extent) ? SEEN_OK : fail_as_truncated(file);
}

/* Reads the slot that layer `number` would use, which may hold another layer. An unused slot gives
 * an extent of size 0, and leaves `layer` as it is. */
static seen_status read_slot(const sn_file_store *file, uint64_t number, sn_layer *layer,
                             sn_extent *extent) {
    const uint8_t *slot = slot_of(file, number);
    *extent = (sn_extent){.offset = sn_get(slot + SN_LAYER_RECORD_SIZE, 8)};
    if (extent->offset == 0) {
        return SEEN_OK;
    }
    if (!sn_layer_decode(slot, SN_LAYER_RECORD_SIZE, layer)) {
        return sn_store_damaged(&file->store, "a layer's record does not decode");
    }
    extent->size = extent_size(&layer->geometry);
    return check_extent(file, *extent);
}

seen_status sn_file_find_layer(const sn_file_store *file, uint64_t number, sn_layer *layer,
                               sn_bitmap *bitmap) {
    sn_layer stored = {0};
    sn_extent extent;
    SN_TRY(read_slot(file, number, &stored, &extent));
    if (extent.size == 0 || stored.number != number) {
        return sn_fail(SEEN_ERR_NOT_FOUND, "%s has lost layer %" PRIu64, file->mapping.name,
                       number);
    }
    *layer = stored;
    *bitmap = bitmap_at(file, &stored.geometry, extent.offset);
    return SEEN_OK;
}

seen_status sn_file_bitmap(const sn_file_store *file, const sn_layer *layer, sn_bitmap *bitmap) {
    sn_layer stored;
    seen_status status = sn_file_find_layer(file, layer->number, &stored, bitmap);
    if (status == SEEN_OK && !sn_geometry_equal(&stored.geometry, &layer->geometry)) {
        return sn_store_replaced(&file->store);
    }
    return status == SEEN_ERR_NOT_FOUND ? SEEN_ERR_LOST : status;
}

const char *sn_file_shard_problem(const sn_file_store *file, const sn_layer *layer,
                                  const sn_bitmap *bitmap, uint32_t shard) {
    uint64_t stamp = sn_get(sn_file_header(bitmap, shard) + SN_STAMP_AT, 8);
    return sn_stamp_matches(stamp, sn_shard_stamp(file->id, layer->number, shard))
               ? NULL
               : "was overwritten";
}

/* The offset is a multiple of the alignment, so the low bits of the same word can hold the order.
 * An impossible order gives a size that no file has, which the caller's check then rejects. */
sn_extent sn_file_lease_extent(const sn_file_store *file) {
    uint64_t word = sn_get(file->mapping.bytes + SN_FILE_LEASES_AT, 8);
    uint64_t order = word % SN_FILE_ALIGNMENT;
    if (word == 0) {
        return (sn_extent){0};
    }
    return (sn_extent){word - order,
                       order > SN_MAX_LEASE_ORDER ? UINT64_MAX : sn_lease_table_size(order)};
}

bool sn_file_leases_are_stale(const sn_file_store *file) {
    sn_extent leases = sn_file_lease_extent(file);
    if (!file->is_mirrored || leases.size == 0) {
        return false;
    }
    sn_extent extents[SN_MAX_TABLE_EXTENTS];
    size_t count = sn_file_table_extents(file, extents);
    bool is_stale = !sn_file_contains(file, leases);
    for (size_t i = 0; i < count && !is_stale; i++) {
        is_stale = extents[i].offset < leases.offset + leases.size &&
                   leases.offset < extents[i].offset + extents[i].size;
    }
    return is_stale;
}

static int compare_offsets(const void *a, const void *b) {
    uint64_t first = ((const sn_extent *)a)->offset;
    uint64_t second = ((const sn_extent *)b)->offset;
    return (first > second) - (first < second);
}

/* Lists the layers and the lease table, sorted by offset, and checks that none overlap. */
static seen_status list_directory(const sn_file_store *file, sn_extent *extents, size_t *count) {
    *count = 0;
    for (uint64_t slot = 0; slot < SN_MAX_LAYERS; slot++) {
        sn_layer layer;
        SN_TRY(read_slot(file, slot, &layer, &extents[*count]));
        *count += extents[*count].size != 0;
    }
    sn_extent leases = sn_file_lease_extent(file);
    /* A stale lease table must not keep a mirrored filter from opening. */
    if (leases.size != 0 && (!file->is_mirrored || sn_file_contains(file, leases))) {
        SN_TRY(check_extent(file, leases));
        extents[(*count)++] = leases;
    }
    qsort(extents, *count, sizeof *extents, compare_offsets);
    for (size_t i = 1; i < *count; i++) {
        if (extents[i - 1].offset + extents[i - 1].size > extents[i].offset) {
            return sn_store_damaged(&file->store, "two of its layers overlap");
        }
    }
    return SEEN_OK;
}

/* Lists the ranges in use, in order and with a gap between any two. The first starts with the
 * directory. After a power cut, a table may still name an extent that had been freed, and that no
 * one will read. So the extents of the tables may overlap, and may end beyond the file. */
static seen_status list_used(const sn_file_store *file, sn_extent used[1 + MAX_EXTENTS],
                             size_t *count) {
    sn_extent *extents = used + 1;
    size_t listed;
    SN_TRY(list_directory(file, extents, &listed));
    listed += sn_file_table_extents(file, extents + listed);
    qsort(extents, listed, sizeof *extents, compare_offsets);
    sn_extent *last = used;
    *last = (sn_extent){0, SN_FILE_DIRECTORY_SIZE};
    for (size_t i = 0; i < listed; i++) {
        if (extents[i].offset > last->offset + last->size) {
            *++last = extents[i];
        } else {
            last->size = sn_max(last->size, extents[i].offset + extents[i].size - last->offset);
        }
    }
    *count = (size_t)(last - used) + 1;
    return SEEN_OK;
}

seen_status sn_file_check_extents(sn_file_store *file) {
    sn_extent used[1 + MAX_EXTENTS];
    size_t count;
    SN_TRY(list_used(file, used, &count));
    /* cp and rsync may have turned runs of zeros into holes. A write into a hole would raise SIGBUS
     * if the disk were full. */
    struct stat disk;
    uint64_t size = file->mapping.size;
    if (file->mapping.writable && fstat(file->mapping.fd, &disk) == 0 &&
        (uint64_t)disk.st_blocks * 512 < size) {
        for (size_t i = 0; i < count && used[i].offset < size; i++) {
            SN_TRY(sn_mapping_reserve(&file->mapping, used[i].offset,
                                      sn_min(used[i].size, size - used[i].offset)));
        }
    }
    return SEEN_OK;
}

/* ---- Allocating and freeing extents ---- */

seen_status sn_file_check_room(sn_store *store, uint64_t bytes) {
    const sn_mapping *mapping = &sn_file_of(store)->mapping;
    struct statvfs disk;
    if (mapping->fd < 0 || fstatvfs(mapping->fd, &disk) != 0 || disk.f_blocks == 0) {
        return SEEN_OK;
    }
    uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
    if (bytes > available) {
        return sn_fail(SEEN_ERR_FULL,
                       "no space left on the disk for %s: it needs %" PRIu64
                       " more bytes, and %" PRIu64 " are free",
                       mapping->name, bytes, available);
    }
    return SEEN_OK;
}

/* Finds the first gap that has room for `size` bytes at a multiple of `alignment`. */
static seen_status find_gap(const sn_file_store *file, uint64_t size, uint64_t alignment,
                            uint64_t *offset) {
    sn_extent used[1 + MAX_EXTENTS];
    size_t count;
    SN_TRY(list_used(file, used, &count));
    *offset = 0;
    for (size_t i = 0; i < count && used[i].offset < *offset + size; i++) {
        *offset = sn_divide_up(used[i].offset + used[i].size, alignment) * alignment;
    }
    return SEEN_OK;
}

/* Reserves the disk space of a free range, up to the end of its last page. */
static seen_status reserve(sn_file_store *file, uint64_t offset, uint64_t size) {
    size = sn_round_up_to_page(offset + size) - offset;
    /* Reserving too much would fill the disk for a moment, which could hurt other programs. */
    SN_TRY(sn_file_check_room(&file->store, size));
    sn_failure failure = {0};
    sn_failure_keep(&failure, sn_mapping_reserve(&file->mapping, offset, size));
    if (failure.status != SEEN_OK) {
        sn_file_free(file, offset, size);
    }
    return sn_failure_restore(&failure);
}

seen_status sn_file_allocate(sn_file_store *file, uint64_t size, uint64_t *offset) {
    size = sn_round_up_to_page(size);
    SN_TRY(find_gap(file, size, SN_FILE_ALIGNMENT, offset));
    sn_mapping_discard(&file->mapping, *offset, size); /* a killed writer may have left bytes */
    return reserve(file, *offset, size);
}

seen_status sn_file_allocate_packed(sn_file_store *file, uint64_t size, uint64_t *offset) {
    SN_TRY(find_gap(file, size, 1, offset));
    return reserve(file, *offset, size);
}

/* The file is cut off after its last extent. Each gap before that which meets the range becomes a
 * hole. */
void sn_file_free(sn_file_store *file, uint64_t offset, uint64_t size) {
    sn_extent used[1 + MAX_EXTENTS];
    size_t count;
    if (list_used(file, used, &count) != SEEN_OK) {
        return;
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t start = sn_round_up_to_page(used[i].offset + used[i].size);
        if (i + 1 == count) {
            sn_mapping_truncate(&file->mapping, start);
            break;
        }
        uint64_t end = used[i + 1].offset / SN_FILE_ALIGNMENT * SN_FILE_ALIGNMENT;
        if (start < end && start <= sn_round_up_to_page(offset + size) &&
            offset < end + SN_FILE_ALIGNMENT) {
            sn_mapping_discard(&file->mapping, start, end - start);
        }
    }
}

/* ---- Adding and dropping layers ---- */

/* A mirrored filter must open after a power cut, so its directory may not name a layer that the
 * disk lacks. Its layers change so rarely that the lock can be kept during the sync. */
static seen_status sync_if_mirrored(const sn_file_store *file) {
    return file->is_mirrored ? sn_file_sync(file) : SEEN_OK;
}

seen_status sn_file_add_layer(sn_file_store *file, sn_layer *layer) {
    sn_marks marks;
    sn_bitmap bitmap;
    SN_TRY(sn_file_marks(file, &marks));
    seen_status status = sn_file_find_layer(file, layer->number, layer, &bitmap);
    if (status != SEEN_ERR_NOT_FOUND) {
        return status; /* if another worker has made the layer, `layer` is now that layer */
    }
    if (layer->number != marks.at[SN_MADE]) {
        return SEEN_ERR_LOST; /* the caller is far behind: this layer has been retired already */
    }
    uint64_t offset;
    SN_TRY(sn_file_allocate(file, extent_size(&layer->geometry), &offset));
    bitmap = bitmap_at(file, &layer->geometry, offset);
    for (uint32_t shard = 0; shard < layer->geometry.shards; shard++) {
        sn_header_encode(file->id, layer, shard, sn_file_header(&bitmap, shard));
    }
    /* The slot counts as unused while its record is written. Storing the offset commits it. */
    uint8_t *slot = slot_of(file, layer->number);
    sn_file_commit(slot + SN_LAYER_RECORD_SIZE, 0);
    sn_layer_encode(layer, slot);
    SN_TRY(sync_if_mirrored(file));
    sn_file_commit(slot + SN_LAYER_RECORD_SIZE, offset);
    return SEEN_OK;
}

seen_status sn_file_drop_layer(sn_file_store *file, const sn_layer *layer) {
    sn_layer stored = {0};
    sn_extent extent;
    SN_TRY(read_slot(file, layer->number, &stored, &extent));
    if (extent.size != 0 && stored.number == layer->number) {
        sn_file_commit(slot_of(file, layer->number) + SN_LAYER_RECORD_SIZE, 0);
        SN_TRY(sync_if_mirrored(file));
        sn_file_free(file, extent.offset, extent.size);
    }
    return SEEN_OK;
}
