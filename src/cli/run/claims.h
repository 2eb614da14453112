/* The lines whose jobs are under way, and their leases: kept alive, then confirmed or released. */
#ifndef SEEN_CLI_RUN_CLAIMS_H
#define SEEN_CLI_RUN_CLAIMS_H

#include "pipeline/asker.h"
#include "pipeline/backlog.h"
#include "pipeline/journal.h"
#include "pipeline/rescue.h"
#include "run/jobs.h"
#include "run/refusals.h"
#include "run/requests.h"

enum {
    INFOHASH_SIZE = 20
};

typedef enum claim_state {
    CLAIM_FREE,
    CLAIM_RUNNING,
    CLAIM_FINISHING, /* running, but recorded meanwhile, so it has no lease to keep */
    CLAIM_OUSTED,    /* being stopped, because its lease has passed to another */
    CLAIM_DONE,      /* these three have ended, and the store has yet to hear */
    CLAIM_FAILED,
    CLAIM_UNFINISHED
} claim_state;

typedef struct claim {
    claim_state state;
    char *text; /* the line to save, its key, and a task's token */
    size_t line_size;
    size_t key_size;
    uint8_t infohash[INFOHASH_SIZE]; /* in a filter of those, where keys have several spellings */
    uint64_t held_until_ms;
    uint32_t attempt;
} claim;

typedef struct run_counts {
    uint64_t done;
    uint64_t failed;
    uint64_t timed_out; /* of the failed */
    uint64_t given_up;  /* of the failed */
    uint64_t skipped;
    uint64_t unfinished;
    uint64_t unrecorded; /* of the done */
} run_counts;

typedef struct claims {
    const settings *settings;
    asker asker;
    job_requests requests;
    jobs jobs;
    claim *slots;
    size_t busy;
    batch request;    /* only keys and answers, with room for one for each slot */
    size_t *subjects; /* the slot, or the row, that each of those keys is from */
    refusals refused; /* keys of the batch in hand; the caller forgets them as time passes */
    uint64_t renew_at_ms;
    uint64_t remind_at_ms; /* of the lines that are done and unrecorded */
    run_counts counts;
    journal journal; /* its JOURNAL_SENT section has the lines in the slots */
    backlog backlog; /* lines that could not be claimed, since their master is down */
    uint64_t catch_up_at_ms;
    rescue unrecorded;
    rescue unfinished;
    char delimiter;        /* that the input's rows are read with, or 0 */
    bool input_is_lasting; /* a file, or the queue, keeps the unfinished lines */
    bool filter_was_full;  /* so the queue keeps items that are done */
    /* Calls that an outage keeps from the store are not waited for, but made again later, so that
     * the jobs of the other masters go on. */
    bool puts_off;
    bool renewal_missed;
    bool store_failed;
    bool cannot_go_on; /* for another reason, which has been told */
} claims;

/* The asker and the jobs are the caller's to start. */
bool claims_init(claims *self, const settings *given);
void claims_free(claims *self);

/* Whether the run must end early. */
bool claims_cut_short(const claims *self);

/* Fills in the answers, of which some may stay unanswered. */
void claims_check(claims *self, batch *lines);

/* Claims the rows of `lines` that `subjects` lists, and starts the jobs of those that it wins.
 * There must be a free slot for each. Returns how many turned out to be seen. */
size_t claims_take(claims *self, const batch *lines, size_t count);

/* Starts the job of a task that was taken at `asked_ms`. There must be a free slot. */
void claims_start_task(claims *self, const seen_task *task, uint64_t asked_ms);

/* Settles the jobs that have ended, and does what is due of these: renews the leases of the others,
 * and makes the calls that were put off. */
void claims_tend(claims *self);

/* Makes one try of a call that concerns no line, so that jobs are still tended in an outage. */
void claims_try_once(claims *self, line_action action);

/* Waits until there may be something to tend, or `until_ms` (or UINT64_MAX) has come, or `fd` (or
 * -1) is readable. True if it is. */
bool claims_wait(const claims *self, int fd, uint64_t until_ms);

/* Stops every job, and settles it. */
void claims_stop_all(claims *self);

/* Accounts for every claim without the store, whose leases are left to run out. */
void claims_write_off(claims *self);

/* Keeps a line whose job will not be finished. */
void claims_set_aside(claims *self, const char *line, size_t size);

#endif
