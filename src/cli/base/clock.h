/* Time that never jumps. */
#ifndef SEEN_CLI_BASE_CLOCK_H
#define SEEN_CLI_BASE_CLOCK_H

#include <stdint.h>

uint64_t clock_us(void);
uint64_t clock_ms(void);

/* The time-out for a poll() that should end by `deadline_ms`. It may end sooner. */
int clock_wait_until(uint64_t deadline_ms);

/* A signal cuts the pause short. */
void clock_pause(uint64_t ms);

#endif
