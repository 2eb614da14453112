#include "store/file/checksum.h"

#include <sys/stat.h>

/* Of all but the root, which has its own, and the checksum's field. */
uint64_t sn_file_checksum(const sn_mapping *mapping) {
    return (sn_checksum(mapping->bytes + SN_FILE_MARKS_AT, SN_MARKS_SIZE) ^
            sn_checksum(mapping->bytes + SN_FILE_LEASES_AT, mapping->size - SN_FILE_LEASES_AT)) |
           1;
}

static uint64_t stored_checksum(const sn_mapping *mapping) {
    return sn_get(mapping->bytes + SN_FILE_CHECKSUM_AT, 8);
}

static long mark_of(const sn_mapping *mapping, const struct stat *file) {
    const uint64_t parts[] = {stored_checksum(mapping), file->st_ino, (uint64_t)file->st_size,
                              (uint64_t)file->st_mtim.tv_sec};
    return (long)(sn_checksum(parts, sizeof parts) % 1000000000);
}

void sn_file_mark_verified(const sn_mapping *mapping) {
    struct stat file;
    if (fstat(mapping->fd, &file) == 0 && file.st_mtim.tv_nsec != mark_of(mapping, &file)) {
        (void)futimens(mapping->fd,
                       (struct timespec[]){{.tv_nsec = UTIME_OMIT},
                                           {file.st_mtim.tv_sec, mark_of(mapping, &file)}});
    }
}

seen_status sn_file_verify_on_opening(sn_file_store *file) {
    const sn_mapping *mapping = &file->mapping;
    struct stat times;
    file->unverified = true;
    bool trusted = !mapping->writable && fstat(mapping->fd, &times) == 0 &&
                   times.st_mtim.tv_nsec == mark_of(mapping, &times);
    return trusted ? SEEN_OK : sn_file_verify(file);
}

seen_status sn_file_verify(sn_file_store *file) {
    const sn_mapping *mapping = &file->mapping;
    if (file->unverified && stored_checksum(mapping) != 0) {
        if (stored_checksum(mapping) != sn_file_checksum(mapping)) {
            return sn_store_damaged(&file->store, "this copy does not match its checksum");
        }
        sn_file_mark_verified(mapping);
    }
    file->unverified = false;
    return SEEN_OK;
}
