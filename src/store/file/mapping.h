/* Bytes that threads and processes share under a lock: a mapped file, or anonymous memory. A
 * mapping knows nothing of what the bytes mean. */
#ifndef SEEN_STORE_FILE_MAPPING_H
#define SEEN_STORE_FILE_MAPPING_H

#include <time.h>

#include "seen.h"
#include "util/forks.h"
#include "util/latch.h"

typedef struct sn_mapping {
    const char *name; /* for messages */
    int fd;           /* -1 for anonymous memory */
    bool writable;
    uint8_t *bytes; /* valid under the lock; any change of size may move them */
    uint64_t size;

    uint32_t lock_timeout_ms;
    sn_latch thread_lock;
    uint64_t yielded_at; /* when this mapping last looked for starved processes */

    /* These tell whether the file has been deleted, moved or replaced. */
    char *path;                 /* absolute; NULL until sn_mapping_watch */
    bool is_displaced;          /* as of the last lock, the path does not lead to this file */
    uint64_t path_checked_at;   /* when the path was last followed */
    struct timespec changed_at; /* the file's ctime then */

    sn_fork_hook fork_hook; /* makes a forked child close the file */
} sn_mapping;

/* Call this once the file is open and is at `path`. From then on, each lock updates `is_displaced`,
 * and a forked child closes the file. */
seen_status sn_mapping_watch(sn_mapping *mapping, const char *path);

/* Takes the lock, and maps the file at its present size, which another process may have changed.
 * Processes can share a lock that is not `exclusive`, but the threads of one mapping cannot. */
seen_status sn_mapping_lock(sn_mapping *mapping, bool exclusive);
void sn_mapping_unlock(sn_mapping *mapping);

/* Gives the range real disk space, and grows the mapping to hold it. A full disk is thus an error
 * here, and not a SIGBUS at some later write. */
seen_status sn_mapping_reserve(sn_mapping *mapping, uint64_t offset, uint64_t size);

/* Copies bytes out of the mapping, or with `write` into it. A file's pages are not touched through
 * the mapping, so they cost no page faults, and do not count as this process's memory. */
seen_status sn_mapping_copy(sn_mapping *mapping, bool write, uint64_t offset, uint8_t *bytes,
                            size_t size);

/* Zeroes a page-aligned range, and gives its space back if the system can. */
void sn_mapping_discard(sn_mapping *mapping, uint64_t offset, uint64_t size);

/* Shrinks the file and the mapping to `size`. If that fails, they just stay larger. */
void sn_mapping_truncate(sn_mapping *mapping, uint64_t size);

/* Unmaps the bytes and closes the file. The mapping can then be used for another file. */
void sn_mapping_close(sn_mapping *mapping);

#endif
