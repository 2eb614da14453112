/* Clocks, waiting, randomness and large allocations. */
#ifndef SEEN_UTIL_SYSTEM_H
#define SEEN_UTIL_SYSTEM_H

#include <time.h>

#include "seen.h"

/* For deadlines. It goes on counting while the machine is suspended. */
uint64_t sn_steady_ms(void);
uint64_t sn_unix_ms(void);
/* The moment so far ahead, as pthread's timed waits take it. */
struct timespec sn_timespec_in(uint64_t milliseconds);
void sn_sleep_us(uint64_t microseconds);

seen_status sn_random(uint64_t *value);

/* malloc, which asks for huge pages for a large block: page faults would cost more than the work
 * done in it. Returns NULL on overflow. */
void *sn_allocate(size_t count, size_t size);

#endif
