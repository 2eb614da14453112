/* This tells the store about the pool's slots. It renews the lease of a running job, and settles
 * the slot of a job that has ended.
 *
 *                             for a claimed line            for a task, with --queue
 *   renew the lease           claim it again                extend
 *   settle a success          add                           done
 *   settle a failure          release, with a cooldown      fail, with its reason
 *   settle an unfinished job  release                       put back
 *   settle a job that died    release                       let the lease run out at once
 *   with the supervisor
 */
#ifndef SEEN_CLI_RUN_SETTLE_H
#define SEEN_CLI_RUN_SETTLE_H

#include "run/pool.h"

/* Renews the leases of the running jobs, and stops each job whose lease has passed on. */
void renew_leases(job_pool *pool);

/* Tells the store of the jobs that have ended, and frees their slots. A slot whose call is
 * postponed stays as it is. */
void settle_ended_jobs(job_pool *pool);

/* Counts how a slot's job ended, names a failure, spills a line that would be lost, and frees the
 * slot. `answer` is the store's answer about the slot, or SEEN_SKIPPED if it was not told. */
void vacate_slot(job_pool *pool, job_slot *slot, seen_answer answer);

#endif
