/* Maps a file, keeps the mapping as large as the file, and locks it.
 *
 * The lock has two parts. A latch keeps out the other threads that use this mapping. Then an fcntl
 * lock on the file's byte 0 keeps out other mappings and other processes. It is an "open file
 * description" lock, which the kernel drops when its holder dies, so it is never stale.
 *
 * A process polls for the fcntl lock, because a blocking wait could be given a deadline only by a
 * signal. Polling has no queue, so busy processes could starve another for ever. A process that has
 * waited long therefore takes a shared lock on byte 1, and the others pause while they see that. */
#include "store/file/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

enum {
    DATA_BYTE = 0,
    STARVED_BYTE = 1,
    FIRST_PAUSE_US = 20,
    MAX_PAUSE_US = 1000,
    STARVED_AFTER_MS = 20,
    MAX_YIELD_MS = 20,
    PATH_CHECK_PERIOD_MS = 100
};

/* ---- The size of the mapping ---- */

/* Resizes the mapping with mremap, which may move it. */
static void *move_pages(const sn_mapping *mapping, uint64_t size) {
#ifdef __SANITIZE_THREAD__
    /* ThreadSanitizer forgets an address's last user at mmap, but not at mremap. */
    void *room = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return mremap(mapping->bytes, mapping->size, size, MREMAP_MAYMOVE | MREMAP_FIXED, room);
#else
    return mremap(mapping->bytes, mapping->size, size, MREMAP_MAYMOVE);
#endif
}

/* Maps, resizes or unmaps, so that the mapping has `size` bytes. The file is not changed. */
static seen_status remap(sn_mapping *mapping, uint64_t size) {
    if (size == mapping->size) {
        return SEEN_OK;
    }
    void *bytes = NULL;
    if (size > SIZE_MAX / 2) {
        return sn_fail_errno(ENOMEM, "map", mapping->name);
    }
    if (size == 0) {
        (void)munmap(mapping->bytes, mapping->size);
    } else if (mapping->bytes != NULL) {
        bytes = move_pages(mapping, size);
    } else {
        bytes = mmap(NULL, size, PROT_READ | (mapping->writable ? PROT_WRITE : 0),
                     mapping->fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, mapping->fd, 0);
    }
    if (bytes == MAP_FAILED) {
        return sn_fail_errno(errno, "map", mapping->name);
    }
    mapping->bytes = bytes;
    mapping->size = size;
    if (bytes != NULL) {
        /* Each item lands on a random page, so small pages would make each a TLB miss. */
        (void)madvise(bytes, size, MADV_HUGEPAGE);
        if (mapping->fd >= 0) {
            /* Pages that a child inherited would keep the file open, and so keep it locked. */
            (void)madvise(bytes, size, MADV_DONTFORK);
        }
    }
    return SEEN_OK;
}

/* Returns 0, or an error number. */
static int allocate_on_disk(int fd, uint64_t offset, uint64_t size) {
    /* Going past the process's limit on file size would raise SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY &&
        offset + size > limit.rlim_cur) {
        return EFBIG;
    }
    int error = EINTR;
    for (int tries = 0; tries < 100 && error == EINTR; tries++) {
        error = posix_fallocate(fd, (off_t)offset, (off_t)size);
    }
    return error;
}

seen_status sn_mapping_reserve(sn_mapping *mapping, uint64_t offset, uint64_t size) {
    int error = mapping->fd < 0 ? 0 : allocate_on_disk(mapping->fd, offset, size);
    if (error != 0) {
        return sn_fail_errno(error, "reserve disk space for", mapping->name);
    }
    return remap(mapping, sn_max(mapping->size, offset + size));
}

seen_status sn_mapping_copy(sn_mapping *mapping, bool write, uint64_t offset, uint8_t *bytes,
                            size_t size) {
    if (mapping->fd < 0) {
        uint8_t *mapped = mapping->bytes + offset;
        memcpy(write ? mapped : bytes, write ? bytes : mapped, size);
        return SEEN_OK;
    }
    for (size_t at = 0; at < size;) {
        ssize_t copied = write ? pwrite(mapping->fd, bytes + at, size - at, (off_t)(offset + at))
                               : pread(mapping->fd, bytes + at, size - at, (off_t)(offset + at));
        if (copied > 0) {
            at += (size_t)copied;
        } else if (copied == 0 || errno != EINTR) {
            return sn_fail_errno(copied == 0 ? EIO : errno, write ? "write" : "read",
                                 mapping->name);
        }
    }
    return SEEN_OK;
}

void sn_mapping_discard(sn_mapping *mapping, uint64_t offset, uint64_t size) {
    if (offset >= mapping->size) {
        return;
    }
    size = sn_min(size, mapping->size - offset);
    /* Where the system's pages are larger than ours, madvise would round the size up. */
    int failed = mapping->fd < 0
                     ? size % (uint64_t)getpagesize() != 0 ||
                           madvise(mapping->bytes + offset, size, MADV_DONTNEED)
                     : fallocate(mapping->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                 (off_t)offset, (off_t)size);
    if (failed) {
        memset(mapping->bytes + offset, 0, size);
    }
}

void sn_mapping_truncate(sn_mapping *mapping, uint64_t size) {
    if (size <= mapping->size && (mapping->fd < 0 || ftruncate(mapping->fd, (off_t)size) == 0)) {
        (void)remap(mapping, size);
    }
}

/* ---- Changes that other processes make ---- */

/* A forked child would share the fcntl lock, and keep it held after its parent was killed. */
static void close_in_child(void *context) {
    sn_mapping *mapping = context;
    (void)close(mapping->fd);
    mapping->fd = -1;
    mapping->bytes = NULL; /* the child has not inherited the pages; see remap */
    mapping->size = 0;
}

seen_status sn_mapping_watch(sn_mapping *mapping, const char *path) {
    sn_fork_hook_add(&mapping->fork_hook, close_in_child, mapping);
    mapping->path = realpath(path, NULL);
    return mapping->path == NULL && errno == ENOMEM ? sn_out_of_memory() : SEEN_OK;
}

/* Updates `is_displaced`. `file` is the open file's present status. Following the path costs more
 * than a small batch, so it is done only if that status suggests a move, and now and then besides,
 * since moving a folder does not show in the status of its files. */
static void check_path(sn_mapping *mapping, const struct stat *file) {
    uint64_t now = sn_steady_ms();
    bool is_unlinked = file->st_nlink == 0;
    bool has_changed = file->st_ctim.tv_sec != mapping->changed_at.tv_sec ||
                       file->st_ctim.tv_nsec != mapping->changed_at.tv_nsec;
    if (!mapping->is_displaced && !is_unlinked && !has_changed &&
        now < mapping->path_checked_at + PATH_CHECK_PERIOD_MS) {
        return;
    }
    struct stat named;
    if (stat(mapping->path, &named) == 0) {
        mapping->is_displaced = named.st_dev != file->st_dev || named.st_ino != file->st_ino;
    } else {
        /* Other errors prove nothing: the program may have dropped its right to see the folder. */
        mapping->is_displaced = errno == ENOENT || is_unlinked;
    }
    mapping->changed_at = file->st_ctim;
    mapping->path_checked_at = now;
}

/* Brings `is_displaced` and the mapping's size up to date, just after the lock was taken. */
static seen_status catch_up_with_file(sn_mapping *mapping) {
    struct stat file;
    if (fstat(mapping->fd, &file) != 0) {
        return sn_fail_errno(errno, "examine", mapping->name);
    }
    if (mapping->path != NULL) {
        check_path(mapping, &file);
    }
    return remap(mapping, (uint64_t)file.st_size);
}

/* ---- The lock ---- */

static seen_status timed_out(const sn_mapping *mapping) {
    return sn_fail(SEEN_ERR_UNAVAILABLE, "timed out after %u ms waiting for the lock on %s",
                   mapping->lock_timeout_ms, mapping->name);
}

/* Locks or unlocks one byte without waiting. It returns 0, or -1 with errno set. */
static int set_lock(int fd, off_t byte, short type) {
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    return fcntl(fd, F_OFD_SETLK, &range);
}

/* Pauses while another process says that it is starved, but for at most MAX_YIELD_MS. To save
 * system calls, it looks at most once in each millisecond. */
static void yield_to_starved(sn_mapping *mapping, uint64_t now) {
    for (int waited = 0; mapping->yielded_at != now && waited < MAX_YIELD_MS; waited++) {
        struct flock range = {
            .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = STARVED_BYTE, .l_len = 1};
        if (fcntl(mapping->fd, F_OFD_GETLK, &range) != 0 || range.l_type == F_UNLCK) {
            break;
        }
        sn_sleep_us(1000);
    }
    mapping->yielded_at = now;
}

/* Takes the fcntl lock, with pauses that double, or fails after the time-out. */
static seen_status lock_processes(sn_mapping *mapping, bool exclusive) {
    uint64_t start = sn_steady_ms();
    yield_to_starved(mapping, start);
    bool starved = false;
    seen_status status = SEEN_OK;
    for (uint64_t pause_us = FIRST_PAUSE_US;
         status == SEEN_OK && set_lock(mapping->fd, DATA_BYTE, exclusive ? F_WRLCK : F_RDLCK) != 0;
         pause_us = sn_min(pause_us * 2, MAX_PAUSE_US)) {
        if (errno != EAGAIN && errno != EACCES && errno != EINTR) {
            status = sn_fail_errno(errno, "lock", mapping->name);
        } else if (sn_steady_ms() >= start + mapping->lock_timeout_ms) {
            status = timed_out(mapping);
        } else {
            if (!starved && sn_steady_ms() >= start + STARVED_AFTER_MS) {
                starved = set_lock(mapping->fd, STARVED_BYTE, F_RDLCK) == 0;
            }
            sn_sleep_us(pause_us);
        }
    }
    if (starved) {
        (void)set_lock(mapping->fd, STARVED_BYTE, F_UNLCK);
    }
    return status;
}

seen_status sn_mapping_lock(sn_mapping *mapping, bool exclusive) {
    if (!sn_latch_take(&mapping->thread_lock, mapping->lock_timeout_ms)) {
        return timed_out(mapping);
    }
    if (mapping->fd < 0) {
        return SEEN_OK;
    }
    seen_status status = lock_processes(mapping, exclusive);
    if (status != SEEN_OK) {
        sn_latch_give(&mapping->thread_lock);
        return status;
    }
    status = catch_up_with_file(mapping);
    if (status != SEEN_OK) {
        sn_mapping_unlock(mapping);
    }
    return status;
}

void sn_mapping_unlock(sn_mapping *mapping) {
    if (mapping->fd >= 0) {
        (void)set_lock(mapping->fd, DATA_BYTE, F_UNLCK);
    }
    sn_latch_give(&mapping->thread_lock);
}

void sn_mapping_close(sn_mapping *mapping) {
    sn_fork_hook_remove(&mapping->fork_hook);
    (void)remap(mapping, 0);
    free(mapping->path);
    mapping->path = NULL;
    mapping->is_displaced = false;
    if (mapping->fd >= 0) {
        (void)close(mapping->fd);
        mapping->fd = -1;
    }
}
