/* The monotonic clock, which the command uses for all its time-outs and pauses. */
#ifndef SEEN_CLI_BASE_CLOCK_H
#define SEEN_CLI_BASE_CLOCK_H

#include <limits.h>
#include <stdint.h>
#include <sys/param.h>
#include <time.h>

static inline uint64_t clock_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static inline uint64_t clock_ms(void) {
    return clock_us() / 1000;
}

/* Returns the time-out to give to a poll() that must end by `deadline_ms`. For a deadline more than
 * INT_MAX milliseconds away, the poll() ends sooner. */
static inline int clock_wait_until(uint64_t deadline_ms) {
    uint64_t now = clock_ms();
    return deadline_ms > now ? (int)MIN(deadline_ms - now, INT_MAX) : 0;
}

/* Sleeps for `ms` milliseconds, or until a signal arrives. */
static inline void clock_pause(uint64_t ms) {
    struct timespec pause = {(time_t)(ms / 1000), (long)(ms % 1000) * 1000000};
    nanosleep(&pause, NULL);
}

#endif
