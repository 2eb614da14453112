/* Runs the workers as coroutines, with a clock and random numbers that follow from one seed. The
 * library is given the same clock and random numbers. */
#ifndef SIMULATION_SCHEDULER_H
#define SIMULATION_SCHEDULER_H

#include <stdbool.h>
#include <stdint.h>

enum {
    WORKERS = 4
};

/* Starts each worker in `work`. */
void scheduler_start(uint64_t seed, void (*work)(int worker));
/* Runs some worker until it yields. Returns false once all workers have ended. */
bool scheduler_step(void);
/* Returns the number of the running worker, or WORKERS between steps. */
int running_worker(void);
/* Lets the other workers run for at least this long. Between steps it only moves the clock. */
void yield_for(uint64_t milliseconds);

/* A random number below `bound`. */
uint64_t below(uint64_t bound);
/* True with a chance of one in `odds`, and never if `odds` is 0. */
bool one_in(uint64_t odds);

/* Returns a time that is later than all the earlier results. Its high 32 bits are milliseconds. */
uint64_t moment(void);
#define MILLISECOND (UINT64_C(1) << 32)

/* A trace is printed only when a single seed is run. */
extern bool tracing;
void trace(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
