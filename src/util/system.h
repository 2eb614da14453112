/* Clocks, waiting, the process's id, files' identity, randomness and large allocations. */
#ifndef SEEN_UTIL_SYSTEM_H
#define SEEN_UTIL_SYSTEM_H

#include <stdbool.h>

#include "seen.h"

/* For deadlines. It goes on counting while the machine is suspended. */
uint64_t sn_steady_ms(void);
/* For short spans. It stops while the machine is suspended. */
uint64_t sn_steady_ns(void);

uint64_t sn_unix_ms(void);
uint64_t sn_unix_us(void);
void sn_sleep_us(uint64_t microseconds);

/* getpid, without a system call. A child learns its own from a fork handler. */
int sn_process_id(void);

/* Whether both paths lead to one file. False if either leads to none. */
bool sn_same_file(const char *path, const char *other_path);

seen_status sn_random(uint64_t *value);

/* malloc, which asks for huge pages for a large block: page faults would cost more than the work
 * done in it. Returns NULL on overflow. */
void *sn_allocate(size_t count, size_t size);

#endif
