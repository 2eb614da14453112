/* Runs threads as coroutines, with a clock and random numbers that follow from one seed. The
 * library is given the same threads, clock and random numbers. */
#ifndef SIMULATION_SCHEDULER_H
#define SIMULATION_SCHEDULER_H

#include <stdbool.h>
#include <stdint.h>

typedef void *thread_fn(void *context);

/* Runs `first` as a thread, and returns once that has. It must join the threads that it starts. */
void scheduler_run(uint64_t seed, thread_fn *first);

/* Lets the other threads run for at least this long. */
void yield_for(uint64_t milliseconds);

/* A random number below `bound`. */
uint64_t below(uint64_t bound);
/* True with a chance of one in `odds`, and never if `odds` is 0. */
bool one_in(uint64_t odds);

/* Returns a time that is later than all the earlier results. Its high 32 bits are milliseconds. */
uint64_t moment(void);
#define MILLISECOND (UINT64_C(1) << 32)
#define NEVER UINT64_MAX

/* The Unix time in milliseconds at a moment. */
uint64_t unix_time_at(uint64_t when);

/* A trace is printed only when a single seed is run. */
extern bool tracing;
void trace(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Counts one more hazard, or other event, of this name. The name must last. */
void tally(const char *name);
void print_tallies(void);

/* Reports that the run has broken a guarantee. Only the run's first violation is printed. */
void violation(const char *format, ...) __attribute__((format(printf, 1, 2)));
extern uint64_t failed_runs;

#endif
