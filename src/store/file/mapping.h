/* Bytes that threads and processes share under a lock: a mapped file, or anonymous memory. */
#ifndef SEEN_STORE_FILE_MAPPING_H
#define SEEN_STORE_FILE_MAPPING_H

#include <time.h>

#include "store/file/lock.h"

typedef struct sn_mapping {
    const char *name; /* for messages */
    int fd;           /* -1 for anonymous memory */
    bool writable;
    char *path;                 /* absolute; NULL while the file has no name */
    bool displaced;             /* as of the last lock, the path no longer leads to this file */
    struct timespec changed_at; /* the file's ctime when the path was last followed */
    uint64_t followed_at;
    sn_lock lock;
    struct sn_mapping *next_guarded;
    uint8_t *bytes; /* valid under the lock, and moved by a resize */
    uint64_t size;
} sn_mapping;

/* Call once the file is open and has its name, so that a lock can tell when it no longer has. */
seen_status sn_mapping_name(sn_mapping *mapping, const char *path);

/* Also follows any change that another process made to the file's size. */
seen_status sn_mapping_lock(sn_mapping *mapping, bool exclusive);
void sn_mapping_unlock(sn_mapping *mapping);

/* Gives the range real disk space, so that a full disk is an error here, not a SIGBUS later. */
seen_status sn_mapping_reserve(sn_mapping *mapping, uint64_t offset, uint64_t size);
/* Zeroes a page-aligned range, and gives its space back where the system can. */
void sn_mapping_discard(sn_mapping *mapping, uint64_t offset, uint64_t size);
void sn_mapping_truncate(sn_mapping *mapping, uint64_t size);

/* Unmaps, and closes the file. */
void sn_mapping_close(sn_mapping *mapping);

#endif
