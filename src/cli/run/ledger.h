/* The lines whose jobs are under way, and their leases: kept alive, then confirmed or released. */
#ifndef SEEN_CLI_RUN_LEDGER_H
#define SEEN_CLI_RUN_LEDGER_H

#include "pipeline/asker.h"
#include "pipeline/rescue.h"
#include "run/crew.h"
#include "run/refusals.h"

enum {
    INFOHASH_SIZE = 20
};

typedef enum task_state {
    TASK_FREE,
    TASK_RUNNING,
    TASK_FINISHING, /* running, but recorded meanwhile, so it has no lease to keep */
    TASK_OUSTED,    /* being stopped, because its lease has passed to another */
    TASK_DONE,      /* these three have ended, and the store has yet to hear */
    TASK_FAILED,
    TASK_UNFINISHED
} task_state;

typedef struct task {
    task_state state;
    char *text; /* the line as it came, and then its key */
    size_t line_size;
    size_t key_size;
    uint8_t infohash[INFOHASH_SIZE]; /* in a filter of those, where keys have several spellings */
    uint64_t held_until_ms;
} task;

typedef struct run_counts {
    uint64_t done;
    uint64_t failed;
    uint64_t timed_out; /* of the failed */
    uint64_t skipped;
    uint64_t unfinished;
    uint64_t unrecorded; /* of the done */
} run_counts;

typedef struct ledger {
    const settings *settings;
    asker asker;
    crew crew;
    task *tasks; /* one for each slot */
    size_t busy;
    batch request;    /* only keys and answers, with room for one for each slot */
    size_t *subjects; /* the slot, or the row, that each of those keys is from */
    refusals refused; /* keys of the batch in hand; the caller forgets them as time passes */
    uint64_t renew_at_ms;
    uint64_t remind_at_ms; /* of the lines that are done and unrecorded */
    run_counts counts;
    rescue unrecorded;
    rescue unfinished;
    bool input_is_lasting; /* a file keeps the unfinished lines */
    bool store_failed;
    bool cannot_go_on; /* for another reason, which has been told */
} ledger;

/* The asker and the crew are the caller's to start. */
bool ledger_init(ledger *self, const settings *given);
void ledger_free(ledger *self);

/* Fills in the answers, of which some may stay unanswered. */
void ledger_check(ledger *self, batch *lines);

/* Claims the rows of `lines` that `subjects` lists, and starts the jobs of those that it wins.
 * There must be a free slot for each. Returns how many turned out to be seen. */
size_t ledger_claim(ledger *self, const batch *lines, size_t count);

/* Settles the jobs that have ended, and renews the leases of the others if that is due. */
void ledger_tend(ledger *self);

/* Waits until there may be something to tend, or `fd` (or -1) is readable. True if it is. */
bool ledger_wait(const ledger *self, int fd);

/* Stops every job, and settles it. */
void ledger_stop_all(ledger *self);

/* Accounts for every task without the store, whose leases are left to run out. */
void ledger_write_off(ledger *self);

/* Keeps a line whose job will not be finished. */
void ledger_set_aside(ledger *self, const char *line, size_t size);

#endif
