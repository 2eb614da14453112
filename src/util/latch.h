/* A latch is a lock between threads, which differs from a mutex in two ways. Any thread may release
 * it, not only the thread that took it. And a wait for it has a time-out on the monotonic clock, so
 * setting the system's time does not change the wait. */
#ifndef SEEN_UTIL_LATCH_H
#define SEEN_UTIL_LATCH_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct sn_latch {
    pthread_mutex_t mutex;
    pthread_cond_t given;
    bool taken;
} sn_latch;

/* The initializer of a latch, which starts either taken or free. */
#define SN_LATCH(taken)                                                                            \
    { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, taken }

/* Takes the latch. Returns false if it was not free within `timeout_ms`. */
bool sn_latch_take(sn_latch *latch, uint32_t timeout_ms);

/* Releases the latch. */
void sn_latch_give(sn_latch *latch);

#endif
