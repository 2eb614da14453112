#include "store/file/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

enum {
    DATA_BYTE = 0,
    STARVED_BYTE = 1,
    MAX_PAUSE_US = 1000,
    STARVED_AFTER_MS = 20,
    MAX_COURTESY_MS = 20
};

static seen_status timed_out(const sn_lock *lock) {
    return sn_fail(SEEN_ERR_UNAVAILABLE, "timed out after %u ms waiting for the lock on %s",
                   lock->timeout_ms, lock->name);
}

/* The kernel drops an open-file-description lock with its holder, so none is ever stale. */
static int set_lock(int fd, off_t byte, short type) {
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    return fcntl(fd, F_OFD_SETLK, &range);
}

/* Polling keeps no queue, so busy processes could shut one out for ever. */
static void yield_to_starved(sn_lock *lock, int fd, uint64_t now) {
    for (int waited = 0; lock->yielded_at != now && waited < MAX_COURTESY_MS; waited++) {
        struct flock range = {
            .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = STARVED_BYTE, .l_len = 1};
        if (fcntl(fd, F_OFD_GETLK, &range) != 0 || range.l_type == F_UNLCK) {
            break;
        }
        sn_sleep_us(1000);
    }
    lock->yielded_at = now;
}

/* Polls, because only a signal could put a deadline on a blocking lock. */
static seen_status lock_processes(sn_lock *lock, int fd, bool exclusive) {
    uint64_t start = sn_steady_ms();
    yield_to_starved(lock, fd, start);
    bool starved = false;
    seen_status status = SEEN_OK;
    for (uint64_t pause_us = 20;
         status == SEEN_OK && set_lock(fd, DATA_BYTE, exclusive ? F_WRLCK : F_RDLCK) != 0;
         pause_us = sn_min(pause_us * 2, MAX_PAUSE_US)) {
        if (errno != EAGAIN && errno != EACCES && errno != EINTR) {
            status = sn_fail_errno(errno, "lock", lock->name);
        } else if (sn_steady_ms() >= start + lock->timeout_ms) {
            status = timed_out(lock);
        } else {
            if (!starved && sn_steady_ms() >= start + STARVED_AFTER_MS) {
                starved = set_lock(fd, STARVED_BYTE, F_RDLCK) == 0;
            }
            sn_sleep_us(pause_us);
        }
    }
    if (starved) {
        (void)set_lock(fd, STARVED_BYTE, F_UNLCK);
    }
    return status;
}

seen_status sn_lock_take(sn_lock *lock, int fd, bool exclusive) {
    if (!sn_latch_take(&lock->threads, lock->timeout_ms)) {
        return timed_out(lock);
    }
    seen_status status = fd >= 0 ? lock_processes(lock, fd, exclusive) : SEEN_OK;
    if (status != SEEN_OK) {
        sn_latch_give(&lock->threads);
    }
    return status;
}

void sn_lock_give(sn_lock *lock, int fd) {
    if (fd >= 0) {
        (void)set_lock(fd, DATA_BYTE, F_UNLCK);
    }
    sn_latch_give(&lock->threads);
}
