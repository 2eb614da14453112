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

/* A forked child would share the file lock, and keep it after its parent was killed. So a child
 * starts with these files closed. */
static pthread_mutex_t guarded_mutex = PTHREAD_MUTEX_INITIALIZER;
static sn_mapping *guarded;

static void hold_list(void) {
    pthread_mutex_lock(&guarded_mutex);
}

static void release_list(void) {
    pthread_mutex_unlock(&guarded_mutex);
}

static void close_in_child(void) {
    for (; guarded != NULL; guarded = guarded->next_guarded) {
        (void)close(guarded->fd);
        guarded->fd = -1;
        guarded->bytes = NULL; /* it is not inherited */
        guarded->size = 0;
    }
    release_list();
}

/* Fork handlers run last registered first. Registering at load time lets a program's own handler
 * wait for calls under way before hold_list blocks them. */
static __attribute__((constructor)) void watch_forks(void) {
    (void)pthread_atfork(hold_list, release_list, close_in_child);
}

static void guard_from_forks(sn_mapping *mapping) {
    hold_list();
    mapping->next_guarded = guarded;
    guarded = mapping;
    release_list();
}

static void stop_guarding(sn_mapping *mapping) {
    hold_list();
    sn_mapping **link = &guarded;
    while (*link != NULL && *link != mapping) {
        link = &(*link)->next_guarded;
    }
    if (*link != NULL) {
        *link = mapping->next_guarded;
    }
    release_list();
}

static void *move_pages(const sn_mapping *mapping, uint64_t size) {
#ifdef __SANITIZE_THREAD__ /* which forgets an address's last user at mmap, but not at mremap */
    void *room = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return mremap(mapping->bytes, mapping->size, size, MREMAP_MAYMOVE | MREMAP_FIXED, room);
#else
    return mremap(mapping->bytes, mapping->size, size, MREMAP_MAYMOVE);
#endif
}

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
            (void)madvise(bytes, size, MADV_DONTFORK); /* it would keep the lock alive in a child */
        }
    }
    return SEEN_OK;
}

/* Following the path costs more than a small batch, so it is done when the file may have moved. */
static void check_path(sn_mapping *mapping, const struct stat *file) {
    enum {
        PERIOD_MS = 100
    };
    uint64_t now = sn_steady_ms();
    if (mapping->displaced || file->st_nlink == 0 || now >= mapping->followed_at + PERIOD_MS ||
        file->st_ctim.tv_sec != mapping->changed_at.tv_sec ||
        file->st_ctim.tv_nsec != mapping->changed_at.tv_nsec) {
        struct stat named;
        /* A program that has dropped its rights since may no longer see the folder. */
        mapping->displaced = stat(mapping->path, &named) == 0
                                 ? named.st_dev != file->st_dev || named.st_ino != file->st_ino
                                 : errno == ENOENT || file->st_nlink == 0;
        mapping->changed_at = file->st_ctim;
        mapping->followed_at = now;
    }
}

seen_status sn_mapping_name(sn_mapping *mapping, const char *path) {
    guard_from_forks(mapping);
    mapping->path = realpath(path, NULL);
    return mapping->path == NULL && errno == ENOMEM ? sn_out_of_memory() : SEEN_OK;
}

static seen_status follow_file(sn_mapping *mapping) {
    struct stat file;
    if (fstat(mapping->fd, &file) != 0) {
        return sn_fail_errno(errno, "examine", mapping->name);
    }
    if (mapping->path != NULL) {
        check_path(mapping, &file);
    }
    return remap(mapping, (uint64_t)file.st_size);
}

void sn_mapping_unlock(sn_mapping *mapping) {
    sn_lock_give(&mapping->lock, mapping->fd);
}

seen_status sn_mapping_lock(sn_mapping *mapping, bool exclusive) {
    SN_TRY(sn_lock_take(&mapping->lock, mapping->fd, exclusive));
    seen_status status = mapping->fd >= 0 ? follow_file(mapping) : SEEN_OK;
    if (status != SEEN_OK) {
        sn_mapping_unlock(mapping);
    }
    return status;
}

static int allocate_on_disk(int fd, uint64_t offset, uint64_t size) {
    /* Passing the limit would raise SIGXFSZ. */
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

void sn_mapping_discard(sn_mapping *mapping, uint64_t offset, uint64_t size) {
    if (offset >= mapping->size) {
        return;
    }
    size = sn_min(size, mapping->size - offset);
    int failed = mapping->fd < 0
                     ? madvise(mapping->bytes + offset, size, MADV_DONTNEED)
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

void sn_mapping_close(sn_mapping *mapping) {
    stop_guarding(mapping);
    (void)remap(mapping, 0);
    free(mapping->path);
    mapping->path = NULL;
    mapping->displaced = false;
    if (mapping->fd >= 0) {
        (void)close(mapping->fd);
        mapping->fd = -1;
    }
}
