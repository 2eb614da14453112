/* Workers as coroutines, with a clock and dice that follow from one seed. The library gets both. */
#ifndef SIMULATION_SCHEDULER_H
#define SIMULATION_SCHEDULER_H

#include <stdbool.h>
#include <stdint.h>

enum {
    WORKERS = 4
};

/* Starts each worker in `work`. */
void scheduler_start(uint64_t seed, void (*work)(int worker));
/* Runs some worker until it gives way. False once all have ended. */
bool scheduler_step(void);
/* The one that is running, or WORKERS between steps. */
int running_worker(void);
/* Lets the others run, for at least so long. Between steps it only moves the clock. */
void give_way(uint64_t milliseconds);

uint64_t below(uint64_t bound);
/* Never, for 0. */
bool one_in(uint64_t odds);

/* Milliseconds in the high half, and above all earlier moments. */
uint64_t moment(void);
#define MILLISECOND (UINT64_C(1) << 32)

/* Prints only when one seed is run alone. */
extern bool tracing;
void trace(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
