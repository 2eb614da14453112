#include "base/clock.h"

#include <limits.h>
#include <sys/param.h>
#include <time.h>

uint64_t clock_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

uint64_t clock_ms(void) {
    return clock_us() / 1000;
}

int clock_wait_until(uint64_t deadline_ms) {
    uint64_t now = clock_ms();
    return deadline_ms > now ? (int)MIN(deadline_ms - now, INT_MAX) : 0;
}

void clock_pause(uint64_t ms) {
    struct timespec pause = {(time_t)(ms / 1000), (long)(ms % 1000) * 1000000};
    nanosleep(&pause, NULL);
}
