/* The caller makes a worker's calls to the library, and gets them through outages of the store.
 *
 * When the store is unavailable, some lines of a batch come back unanswered, as SEEN_SKIPPED or
 * SEEN_UNKNOWN. A worker can deal with that in two ways:
 *
 *   caller_ask  waits. It asks again about the unanswered lines for as long as --retry-for allows.
 *               If --on-error says to guess, the worker then calls caller_guess and carries on.
 *   caller_try  asks once and returns, for a worker that has other work to do during the outage.
 *               That worker asks again later, and calls outage_end when every master answers.
 *
 * Either way, an offer that finds the queue full waits for room, for as long as that takes.
 *
 * Every call is one that a stop signal may abandon, as signals_enter_call describes. */
#ifndef SEEN_CLI_PIPELINE_CALLER_H
#define SEEN_CLI_PIPELINE_CALLER_H

#include "base/filter.h"
#include "input/batch.h"
#include "pipeline/guess.h"
#include "pipeline/room.h"

enum {
    CALL_GRACE_MS = 1000, /* how long a call may go on after a stop signal */
    /* A worker that has other work checks this often whether an outage is over. */
    OUTAGE_RECHECK_MS = 250
};

/* This says what to ask the filter about a batch's keys. A verb ignores the fields that its library
 * call does not take. SEEN_VERB_OFFER takes at most SMALL_BATCH_LINES, and each line's text is its
 * payload. */
typedef struct filter_request {
    seen_verb verb;
    const char *owner;       /* the owner of the leases, or NULL for the handle's own name */
    bool new_owner_per_call; /* each claim's owner is `owner` followed by a fresh number */
    uint64_t duration_ms;    /* the lease of a claim, or the cooldown of a release */
    seen_terms terms;        /* the options of a call on the queue */
    const seen_task *tasks;  /* for the verbs on tasks, the task of each key; otherwise NULL */
} filter_request;

/* Set the first four fields, and leave the rest zeroed. */
typedef struct caller {
    cli_filter target;
    bool prints_new_lines;          /* if so, a line whose reply was lost never passes for seen */
    void (*abandon)(void *context); /* saves the lines in hand if a call outlasts a stop signal */
    void *context;

    uint64_t extra_grace_ms; /* lengthens the grace of calls that are made well after a signal */
    guesser guesser;
    room_wait room;
    uint64_t next_ping_ms;  /* while guessing in a Cluster, when to check if every master is back */
    uint64_t owners_used;   /* numbers the owners for `new_owner_per_call` */
    bool mirror_is_loaded;  /* wholly; also set once it is known that the filter has no mirror */
    message forget_refusal; /* why the last items that could not be forgotten stay seen */
} caller;

typedef enum try_result {
    TRY_SUCCEEDED,
    TRY_AGAIN_LATER, /* the store is unavailable, and --retry-for has not run out */
    TRY_FAILED       /* the command must stop, and a message has said why */
} try_result;

/* Opens the filter, or says why it cannot. If the store is unavailable and --on-error says to
 * guess, this succeeds, and a later call opens the filter. */
exit_status caller_open(caller *self);

/* Closes the filter. If a thread is still probing the store, this ends the process with `status`
 * instead, so that the command need not wait for the probe to time out. */
void caller_close(caller *self, exit_status status);

/* ---- Waiting for the store ---- */

/* Sets the answer of every line, though some lines may stay unanswered. Returns false, after a
 * message, if the command must stop. */
bool caller_ask(caller *self, const filter_request *request, batch *lines);

/* Gives each unanswered line the answer that --on-error names, if it names one. */
void caller_guess(caller *self, batch *lines);

/* Asks again about the unanswered lines, for as long as --retry-for allows. Returns false, after a
 * message, if the command must stop. Otherwise the outage is over. */
bool caller_retry_until_answered(caller *self, const filter_request *request, batch *lines);

/* ---- Asking without waiting ---- */

/* Asks once, and sets the answer of every line. Success does not end an outage, because the batch
 * may have had no line for the master that is down. */
try_result caller_try(caller *self, const filter_request *request, batch *lines);

/* Does the same for a command that is already failing, and so prints no further message. */
void caller_try_quietly(caller *self, const filter_request *request, batch *lines);

/* Does what caller_try does, for a library call that is not about a batch. */
typedef seen_status (*filter_call_fn)(void *context, seen_filter *filter);
try_result caller_try_call(caller *self, filter_call_fn call, void *context);

/* Asks once more about the unanswered lines. If they all get an answer, the outage ends. Returns
 * false, after a message, if the command must stop. */
bool caller_retry_once(caller *self, const filter_request *request, batch *lines);

/* ---- Looking for a rollback of the queue ---- */

/* Has the library make this worker's offers again if Redis has lost them, and says so. Call it
 * before the command ends. It waits out an outage, and warns if the store stays away. Returns
 * false if the command has failed, which under --on-error an outage does not cause. */
bool caller_check_offers(caller *self);

/* Does the same for a worker that is idle and will look again soon, so an outage is no failure. A
 * lost queue is one only once --retry-for has run out. */
bool caller_check_offers_once(caller *self);

#endif
