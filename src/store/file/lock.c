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

static seen_status timed_out(const sn_mapping *mapping) {
    return sn_fail(SEEN_ERR_UNAVAILABLE, "timed out after %u ms waiting for the lock on %s",
                   mapping->timeout_ms, mapping->name);
}

static seen_status lock_threads(sn_mapping *mapping) {
    if (pthread_mutex_trylock(&mapping->mutex) == 0) {
        return SEEN_OK;
    }
    struct timespec until = sn_timespec_in(mapping->timeout_ms);
    return pthread_mutex_timedlock(&mapping->mutex, &until) == 0 ? SEEN_OK : timed_out(mapping);
}

/* The kernel drops an open-file-description lock with its holder, so none is ever stale. */
static int set_lock(const sn_mapping *mapping, off_t byte, short type) {
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    return fcntl(mapping->fd, F_OFD_SETLK, &lock);
}

/* Polling keeps no queue, so busy processes could shut one out for ever. */
static void yield_to_starved(sn_mapping *mapping, uint64_t now) {
    for (int waited = 0; mapping->yielded_at != now && waited < MAX_COURTESY_MS; waited++) {
        struct flock lock = {
            .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = STARVED_BYTE, .l_len = 1};
        if (fcntl(mapping->fd, F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) {
            break;
        }
        sn_sleep_us(1000);
    }
    mapping->yielded_at = now;
}

/* Polls, because only a signal could put a deadline on a blocking lock. */
static seen_status lock_processes(sn_mapping *mapping, bool exclusive) {
    uint64_t start = sn_steady_ms();
    yield_to_starved(mapping, start);
    bool starved = false;
    seen_status status = SEEN_OK;
    for (uint64_t pause_us = 20;
         status == SEEN_OK && set_lock(mapping, DATA_BYTE, exclusive ? F_WRLCK : F_RDLCK) != 0;
         pause_us = sn_min(pause_us * 2, MAX_PAUSE_US)) {
        if (errno != EAGAIN && errno != EACCES && errno != EINTR) {
            status = sn_fail_errno(errno, "lock", mapping->name);
        } else if (sn_steady_ms() >= start + mapping->timeout_ms) {
            status = timed_out(mapping);
        } else {
            if (!starved && sn_steady_ms() >= start + STARVED_AFTER_MS) {
                starved = set_lock(mapping, STARVED_BYTE, F_RDLCK) == 0;
            }
            sn_sleep_us(pause_us);
        }
    }
    if (starved) {
        (void)set_lock(mapping, STARVED_BYTE, F_UNLCK);
    }
    return status;
}

seen_status sn_lock_take(sn_mapping *mapping, bool exclusive) {
    SN_TRY(lock_threads(mapping));
    seen_status status = mapping->fd >= 0 ? lock_processes(mapping, exclusive) : SEEN_OK;
    if (status != SEEN_OK) {
        pthread_mutex_unlock(&mapping->mutex);
    }
    return status;
}

void sn_mapping_unlock(sn_mapping *mapping) {
    if (mapping->fd >= 0) {
        (void)set_lock(mapping, DATA_BYTE, F_UNLCK);
    }
    pthread_mutex_unlock(&mapping->mutex);
}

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

static void watch_forks(void) {
    (void)pthread_atfork(hold_list, release_list, close_in_child);
}

void sn_lock_guard_from_forks(sn_mapping *mapping) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    hold_list();
    mapping->next_guarded = guarded;
    guarded = mapping;
    release_list();
}

void sn_lock_forget(sn_mapping *mapping) {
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
