/* The pool has a slot for each job that may run at once. A slot holds a line from the start of its
 * job until the store has been told how the job ended, which is called settling the slot. Meanwhile
 * the pool renews the line's lease.
 *
 *                             for a claimed line            for a task, with --queue
 *   renew the lease           claim it again                extend
 *   settle a success          add                           done
 *   settle a failure          release, with --cooldown      fail
 *   settle an unfinished job  release                       put back
 *
 * In an outage the pool's calls normally wait. With the queue or a Cluster they are postponed
 * instead, so that the jobs of the other masters go on: a slot stays unsettled, and the pool tries
 * again several times a second. */
#ifndef SEEN_CLI_RUN_POOL_H
#define SEEN_CLI_RUN_POOL_H

#include "journal/journal.h"
#include "pipeline/caller.h"
#include "run/supervisor.h"

typedef struct run_counts {
    uint64_t done;
    uint64_t unrecorded; /* the done jobs that the store was never told of */
    uint64_t failed;
    uint64_t timed_out; /* the failed jobs that ran out of time */
    uint64_t given_up;  /* the failed jobs that were their entry's last attempt */
    uint64_t skipped;   /* the lines that were seen, or were another worker's */
    uint64_t unfinished;
} run_counts;

typedef struct job_pool {
    const settings *settings;
    caller caller;
    supervisor_client supervisor;
    journal journal; /* its JOURNAL_SENT section has the lines of the busy slots */
    run_counts counts;

    struct job_slot *slots;
    size_t busy_slots;
    /* A call about some of the slots uses these, which have room for all the slots. */
    batch asked;            /* it has only keys and answers */
    seen_task *asked_tasks; /* each key with its token, for the verbs on tasks */
    size_t *asked_slots;    /* the index of the slot that each key is from */

    uint64_t next_renewal_ms;
    uint64_t next_catch_up_ms; /* when to make the postponed calls again */
    uint64_t next_reminder_ms; /* when the file of unrecorded lines may be named again */

    bool input_keeps_lines;  /* a file or the queue keeps unfinished lines, so none is spilled */
    bool may_postpone;       /* calls are postponed in an outage, and do not wait */
    bool call_was_postponed; /* some call has failed since the pool last tried to catch up */
    bool renewal_was_missed; /* the last renewal left some lease unanswered */
    bool filter_was_full;    /* the filter had no room for an item that is done */
    bool store_failed;       /* a call has failed for good, which ends the run */
    bool jobs_cannot_run;    /* something else has failed, which also ends the run */
} job_pool;

/* Returns false, after a message, when out of memory. Afterwards, begin the supervisor and open the
 * caller. */
bool pool_init(job_pool *self, const settings *given, const heading *input_heading);
void pool_free(job_pool *self);

static inline size_t pool_count_free_slots(const job_pool *self) {
    return self->settings->jobs - self->busy_slots;
}

/* Returns whether the run must end early, because of a failure or a stop signal. */
bool pool_is_cut_short(const job_pool *self);

/* Returns whether work that an outage blocks should be kept for later. */
bool pool_is_postponing(const job_pool *self);

/* Cuts the run short. The first such failure prints "cannot WHAT", and the text of the errno. */
void pool_fail(job_pool *self, const char *what, int error);

/* Returns the queue's retry policy, as the command line gives it. */
seen_terms retry_policy_of(const settings *given);

/* ---- Calling the store ---- */

/* Sets the answer of every line, though some lines may stay unanswered. It never guesses. */
void pool_ask(job_pool *self, const filter_request *request, batch *lines);

/* Makes one try of a call that is not about a batch, so that jobs are still tended in an outage. */
void pool_try_call(job_pool *self, filter_call_fn call, void *context);

/* ---- Starting jobs ---- */

/* Returns whether a busy slot has this key, in any spelling if the keys are infohashes. */
bool pool_has_key(const job_pool *self, seen_item key);

/* Starts a job in a free slot, for a line that was claimed at `leased_ms`. `line` includes its line
 * end, and `delimiter` is as in job_input. */
void pool_start_line(job_pool *self, seen_item line, seen_item key, char delimiter,
                     uint64_t leased_ms);

/* Starts a job in a free slot, for a task that was taken at `leased_ms`. */
void pool_start_task(job_pool *self, const seen_task *task, uint64_t leased_ms);

/* Copies the lines of the busy slots to the journal. Call it after starting lines. */
void pool_update_journal(job_pool *self);

/* Saves whole lines whose jobs will not be finished, unless the input keeps them. */
void pool_spill_unfinished(job_pool *self, seen_item lines);

/* ---- Tending and ending ---- */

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
