/* Builds the latch of latch.h from a mutex and a condition variable. */
#include "util/latch.h"

#include <time.h>

/* Waits until the latch is free or the time is up. The caller holds the mutex. */
static void wait_until_free(sn_latch *latch, uint32_t timeout_ms) {
    struct timespec until = {0};
    (void)clock_gettime(CLOCK_MONOTONIC, &until);
    int64_t ns = until.tv_nsec + (int64_t)timeout_ms * 1000000;
    until = (struct timespec){until.tv_sec + (time_t)(ns / 1000000000), (long)(ns % 1000000000)};
    while (latch->taken &&
           pthread_cond_clockwait(&latch->given, &latch->mutex, CLOCK_MONOTONIC, &until) == 0) {
    }
}

bool sn_latch_take(sn_latch *latch, uint32_t timeout_ms) {
    pthread_mutex_lock(&latch->mutex);
    if (latch->taken) {
        wait_until_free(latch, timeout_ms);
    }
    bool was_free = !latch->taken;
    latch->taken = true;
    pthread_mutex_unlock(&latch->mutex);
    return was_free;
}

void sn_latch_give(sn_latch *latch) {
    pthread_mutex_lock(&latch->mutex);
    latch->taken = false;
    pthread_cond_signal(&latch->given);
    pthread_mutex_unlock(&latch->mutex);
}
