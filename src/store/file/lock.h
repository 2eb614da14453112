/* A lock among threads, and then among the processes that have a file open. */
#ifndef SEEN_STORE_FILE_LOCK_H
#define SEEN_STORE_FILE_LOCK_H

#include "seen.h"
#include "util/latch.h"

typedef struct sn_lock {
    const char *name; /* for messages */
    uint32_t timeout_ms;
    sn_latch threads;
    uint64_t yielded_at; /* when it last looked for starved processes */
} sn_lock;

/* `fd` is -1 where there is no file. */
seen_status sn_lock_take(sn_lock *lock, int fd, bool exclusive);
void sn_lock_give(sn_lock *lock, int fd);

#endif
