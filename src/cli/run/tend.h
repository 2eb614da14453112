/* To tend the pool is to read how its jobs have ended, and to call the store when that is due. A
 * feeder does so whenever it waits, and the end of the run does so until every slot is free. */
#ifndef SEEN_CLI_RUN_TEND_H
#define SEEN_CLI_RUN_TEND_H

#include "run/pool.h"

/* Settles the jobs that have ended. If it is time to, it also renews the leases of the other jobs,
 * and makes the calls that were postponed. */
void pool_tend(job_pool *self);

/* Waits until the pool may need tending, or `until_ms` has come, or `fd` is readable. Returns
 * whether `fd` is readable. Pass -1 for no `fd`, and UINT64_MAX for no time limit. */
bool pool_wait(const job_pool *self, int fd, uint64_t until_ms);

/* Waits for the jobs to end, or stops them if the run is cut short, and settles every slot. */
void pool_finish(job_pool *self);

/* Frees every slot without calling the store, and spills the lines. Their leases run out. */
void pool_abandon(job_pool *self);

#endif
