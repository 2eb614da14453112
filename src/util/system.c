/* Implements the wrappers of the operating system that system.h declares. */
#include "util/system.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "util/error.h"

enum {
    HUGE_PAGE = 2 << 20
};

static uint64_t read_clock_ns(clockid_t clock) {
    struct timespec now = {0};
    (void)clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t sn_steady_ms(void) {
    return read_clock_ns(CLOCK_BOOTTIME) / 1000000;
}

uint64_t sn_steady_ns(void) {
    return read_clock_ns(CLOCK_MONOTONIC);
}

uint64_t sn_unix_ms(void) {
    return read_clock_ns(CLOCK_REALTIME) / 1000000;
}

uint64_t sn_unix_us(void) {
    return read_clock_ns(CLOCK_REALTIME) / 1000;
}

static uint64_t boot_id;

/* The id stays 0 where /proc is not mounted. */
static void read_boot_id(void) {
    char text[16] = {0};
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        boot_id = read(fd, text, sizeof text - 1) > 0 ? strtoull(text, NULL, 16) : 0;
        (void)close(fd);
    }
}

uint64_t sn_boot_id(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_boot_id);
    return boot_id;
}

void sn_sleep_us(uint64_t microseconds) {
    struct timespec left = {.tv_sec = (time_t)(microseconds / 1000000),
                            .tv_nsec = (long)(microseconds % 1000000) * 1000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

static atomic_int process_id; /* 0 until it is cached, and for good if no fork handler can be set */

static void cache_process_id(void) {
    process_id = getpid();
}

static void watch_forks(void) {
    if (pthread_atfork(NULL, NULL, cache_process_id) == 0) {
        cache_process_id();
    }
}

int sn_process_id(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (process_id == 0) {
        pthread_once(&once, watch_forks);
    }
    return process_id != 0 ? process_id : getpid();
}

bool sn_same_file(const char *path, const char *other_path) {
    struct stat one;
    struct stat other;
    return stat(path, &one) == 0 && stat(other_path, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

seen_status sn_random(uint64_t *value) {
    if (getentropy(value, sizeof *value) != 0) {
        return sn_fail_errno(errno, "read", "random bytes");
    }
    return SEEN_OK;
}

void *sn_allocate(size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes)) {
        return NULL;
    }
    uint8_t *block = malloc(bytes > 0 ? bytes : 1);
    if (block != NULL && bytes >= (size_t)2 * HUGE_PAGE) {
        /* The advice covers the whole huge pages that lie inside the block. */
        size_t skip = -(uintptr_t)block % HUGE_PAGE;
        (void)madvise(block + skip, (bytes - skip) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    }
    return block;
}
