/* A lock among threads, which any of them may give back, and whose wait has a deadline that setting
 * the time does not move. */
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

#define SN_LATCH(taken)                                                                            \
    { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, taken }

/* False if the time ran out. */
bool sn_latch_take(sn_latch *latch, uint32_t timeout_ms);
void sn_latch_give(sn_latch *latch);

#endif
