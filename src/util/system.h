/* Thin wrappers of the operating system: clocks, sleeping, the process's id, the identity of files,
 * random numbers and large allocations. */
#ifndef SEEN_UTIL_SYSTEM_H
#define SEEN_UTIL_SYSTEM_H

#include <stdbool.h>

#include "seen.h"

/* A monotonic clock for deadlines. It goes on counting while the machine is suspended. */
uint64_t sn_steady_ms(void);

/* A monotonic clock for short intervals. It stops while the machine is suspended. */
uint64_t sn_steady_ns(void);

uint64_t sn_unix_ms(void);
uint64_t sn_unix_us(void);

/* A number that differs after each boot, when the monotonic clocks start again. */
uint64_t sn_boot_id(void);

/* Sleeps for the whole time, even if a signal arrives. */
void sn_sleep_us(uint64_t microseconds);

/* Returns what getpid() does, without a system call. A fork handler updates the id in a child. */
int sn_process_id(void);

/* Returns whether both paths lead to the same file. It returns false if either file is missing. */
bool sn_same_file(const char *path, const char *other_path);

seen_status sn_random(uint64_t *value);

/* Allocates `count` * `size` bytes as malloc does, and returns NULL if that product overflows. For
 * a large block it asks for huge pages, because page faults would cost more than the work done in
 * it. */
void *sn_allocate(size_t count, size_t size);

#endif
