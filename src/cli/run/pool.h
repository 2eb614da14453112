/* The pool has a slot for each job that may run at once. A slot holds a line from the start of its
 * job until the store has been told how the job ended, which is called settling the slot. Meanwhile
 * the pool renews the line's lease. settle.h does both, and tend.h decides when.
 *
 * In an outage the pool's calls normally wait. With the queue or a Cluster they are postponed
 * instead, so that the jobs of the other masters go on: a slot stays unsettled, and the pool tries
 * again several times a second. */
#ifndef SEEN_CLI_RUN_POOL_H
#define SEEN_CLI_RUN_POOL_H

#include "input/hashes.h"
#include "journal/journal.h"
#include "pipeline/caller.h"
#include "run/failure.h"
#include "run/supervisor.h"

typedef enum slot_state {
    SLOT_FREE,
    /* In these three states the job is still running. */
    SLOT_RUNNING,
    SLOT_RUNNING_UNLEASED, /* the line has been recorded meanwhile, so there is no lease to renew */
    SLOT_LEASE_LOST,       /* the job is being stopped, because its lease has passed on */
    /* In these four states the job has ended, and the store has yet to be told. */
    SLOT_SUCCEEDED,
    SLOT_FAILED,
    SLOT_UNFINISHED, /* it was stopped, or failed through no fault of its line */
    SLOT_DIED        /* it died with the supervisor */
} slot_state;

typedef struct job_slot {
    slot_state state;
    seen_item line; /* what the job was given */
    seen_item key;
    seen_item saved;                     /* what to spill and to journal, with its line end */
    char *memory;                        /* holds the text of `line`, `key` and `saved` */
    uint8_t infohash[RAW_INFOHASH_SIZE]; /* the key parsed, in a filter of infohashes */
    uint64_t lease_end_ms;               /* the lease surely lasts until this time */
    uint32_t attempt;
    uint64_t token; /* a task's token, which proves to the queue that the task is this worker's */
    job_failure failure; /* in SLOT_FAILED */
    uint64_t asked_in;   /* the last round of settling that asked the store about this slot */
} job_slot;

typedef struct run_counts {
    uint64_t done;
    uint64_t unrecorded; /* the done jobs that the store was never told of */
    uint64_t failed;
    uint64_t timed_out; /* the failed jobs that ran out of time */
    uint64_t given_up;  /* the failed jobs whose entry was given up */
    uint64_t skipped;   /* the lines that were seen, or were another worker's */
    uint64_t unfinished;
    uint64_t given_up_for_deaths; /* the entries that this worker's takes gave up, with no job */
} run_counts;

typedef struct job_pool {
    const settings *settings;
    caller caller;
    supervisor_client supervisor;
    journal journal; /* its JOURNAL_SENT section has the lines of the busy slots */
    run_counts counts;

    job_slot *slots;
    size_t busy_slots;
    /* A call about some of the slots uses these, which have room for all the slots. */
    batch asked;            /* it has only keys and answers */
    seen_task *asked_tasks; /* each key with its token, for the verbs on tasks */
    size_t *asked_slots;    /* the index of the slot that each key is from */
    uint64_t round;         /* counts the times that the ended jobs have been settled */

    /* The policy in force, from the options or else from the queue. */
    uint64_t lease_ms; /* the leases that the last call gave last at least this long */
    uint32_t attempts;
    uint64_t stored_lease_ms; /* as the last call on the queue found it, or 0 before the first */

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
    bool warm_stop_is_announced;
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

/* Returns whether no job may start, because the run is cut short or a warm stop has begun. */
bool pool_is_stopping(const job_pool *self);

/* Returns whether work that an outage blocks should be kept for later. */
bool pool_is_postponing(const job_pool *self);

/* Returns whether an outage is going on, and calls are being kept for after it. */
bool pool_has_postponed_calls(const job_pool *self);

/* Cuts the run short. The first such failure prints "cannot WHAT", and the text of the errno. */
void pool_fail(job_pool *self, const char *what, int error);

/* ---- Calling the store ---- */

/* Sets the answer of every line, though some lines may stay unanswered. It never guesses. */
void pool_ask(job_pool *self, const filter_request *request, batch *lines);

/* Makes one try of a call that is not about a batch, so that jobs are still tended in an outage. */
void pool_try_call(job_pool *self, filter_call_fn call, void *context);

/* ---- Starting jobs ---- */

/* Returns whether a busy slot has this key, in any spelling if the keys are infohashes. */
bool pool_has_key(const job_pool *self, seen_item key);

/* Returns when to renew a lease that the last call, sent at `leased_ms`, has given. */
uint64_t pool_renewal_time(const job_pool *self, uint64_t leased_ms);

/* Starts a job in a free slot, for a line that was claimed at `leased_ms`. `line` includes its line
 * end, and `delimiter` is as in job_input. */
void pool_start_line(job_pool *self, seen_item line, seen_item key, char delimiter,
                     uint64_t leased_ms);

/* Starts a job in a free slot, for a task that was taken at `leased_ms`. */
void pool_start_task(job_pool *self, const seen_task *task, uint64_t leased_ms);

/* ---- Saving lines ---- */

/* Copies the lines of the busy slots to the journal. Call it after starting lines. */
void pool_update_journal(job_pool *self);

/* Saves whole lines whose jobs will not be finished, unless the input keeps them. */
void pool_spill_unfinished(job_pool *self, seen_item lines);

#endif
