#include "util/latch.h"

#include <time.h>

static void await(sn_latch *latch, uint32_t timeout_ms) {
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
        await(latch, timeout_ms);
    }
    bool ours = !latch->taken;
    latch->taken = true;
    pthread_mutex_unlock(&latch->mutex);
    return ours;
}

void sn_latch_give(sn_latch *latch) {
    pthread_mutex_lock(&latch->mutex);
    latch->taken = false;
    pthread_cond_signal(&latch->given);
    pthread_mutex_unlock(&latch->mutex);
}
