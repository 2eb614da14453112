/* This file turns a request into a library call, and repeats the call through an outage or while
 * the queue is full. caller.h says which function suits which worker. */
#include "pipeline/caller.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/signals.h"
#include "input/hashes.h"
#include "pipeline/mirror.h"

enum {
    /* A large batch gets longer, since abandoning it leaves all its lines unknown. */
    LINES_PER_MS_OF_GRACE = 500,
    /* A mirror has 256 sectors, and a call reads only those of its items. So this many lines need
     * under a tenth of it. If more follow one by one, the library loads the rest by itself. */
    FEW_LINES = 20,
    MAX_RETRY_LINES = 1 << 20 /* bounds the memory for the keys that one call asks about again */
};

/* ---- Opening and closing ---- */

static bool may_guess_after(const caller *self, seen_status status) {
    return status == SEEN_ERR_UNAVAILABLE && self->target.settings->on_error != SEEN_SKIPPED &&
           signals_received() == 0;
}

static exit_status report_open(caller *self, seen_status status) {
    exit_status result = cli_filter_report_open(&self->target, status);
    if (result == EXIT_DONE && cli_filter_announce_fallback(&self->target) != SEEN_OK) {
        say("cannot measure the fallback's error rate: %s", seen_last_error());
    }
    return result;
}

exit_status caller_open(caller *self) {
    seen_status status = cli_filter_open(&self->target);
    if (may_guess_after(self, status)) {
        guesser_record_outage(&self->guesser, &self->target, 0);
        return EXIT_DONE;
    }
    return report_open(self, status);
}

void caller_close(caller *self, exit_status status) {
    guesser_exit_if_probing(&self->guesser, status);
    cli_filter_close(&self->target);
}

/* Does what must precede a successful call. It opens a filter that was unavailable at start-up. If
 * `loads_mirror`, it loads the whole of a mirrored filter, which the user can watch and cancel. */
static seen_status prepare_filter(caller *self, bool loads_mirror) {
    seen_status status = SEEN_OK;
    if (self->target.filter == NULL) {
        signals_enter_call(self->abandon, self->context, CALL_GRACE_MS);
        status = cli_filter_try_open(&self->target);
        signals_leave_call();
        if (status == SEEN_OK) {
            report_open(self, status);
        }
    }
    if (status == SEEN_OK && loads_mirror && !self->mirror_is_loaded && self->target.asks_items) {
        signals_enter_call(self->abandon, self->context, CALL_GRACE_MS);
        status = mirror_load(&self->target);
        signals_leave_call();
        self->mirror_is_loaded = status == SEEN_OK;
    }
    return status;
}

/* Says why the command must stop. If Redis has lost a mirrored filter, this worker's mirror may be
 * the only copy left, so it is saved. */
static void report_failure(caller *self, seen_status status) {
    if (self->room.is_waiting && signals_received() != 0) {
        return; /* the signal ended the wait, and nothing has failed */
    }
    say_failure(status);
    if (status == SEEN_ERR_LOST) {
        mirror_save(&self->target);
    }
}

/* ---- One call ---- */

static seen_status claim_lines(caller *self, const filter_request *request, const batch *lines) {
    const char *owner = request->owner;
    message numbered_owner;
    if (request->new_owner_per_call) {
        numbered_owner = message_of("%s-%" PRIu64, owner, self->owners_used++);
        owner = numbered_owner.text;
    }
    return seen_claim(self->target.filter, lines->keys, lines->count, owner, request->duration_ms,
                      lines->answers);
}

static seen_status offer_lines(const cli_filter *target, seen_terms terms, const batch *lines) {
    static seen_item payloads[SMALL_BATCH_LINES];
    for (size_t i = 0; i < lines->count; i++) {
        payloads[i] = batch_line(lines, i);
    }
    terms.max_waiting = room_bound(target);
    return seen_offer(target->filter, lines->keys, payloads, lines->count, &terms, lines->answers);
}

/* Lines that cannot be forgotten do not stop the command. They keep the answer SEEN_BUSY. */
static seen_status forget_lines(caller *self, const batch *lines) {
    seen_status status =
        seen_forget(self->target.filter, lines->keys, lines->count, lines->answers);
    if (memchr(lines->answers, SEEN_BUSY, lines->count) == NULL) {
        return status;
    }
    if (status != SEEN_ERR_UNSUPPORTED) {
        /* The error is about other lines, so these are asked about again to learn their reason. */
        for (size_t i = 0; i < lines->count; i++) {
            lines->answers[i] = lines->answers[i] == SEEN_BUSY ? SEEN_SKIPPED : lines->answers[i];
        }
        return status;
    }
    self->forget_refusal = message_of("%s", seen_last_error());
    return SEEN_OK;
}

static seen_status call_library(caller *self, const filter_request *request, const batch *lines) {
    seen_filter *filter = self->target.filter;
    switch (request->verb) {
    case SEEN_VERB_ADD:
        return seen_add(filter, lines->keys, lines->count, lines->answers);
    case SEEN_VERB_CHECK:
        return seen_check(filter, lines->keys, lines->count, lines->answers);
    case SEEN_VERB_CLAIM:
        return claim_lines(self, request, lines);
    case SEEN_VERB_RELEASE:
        return seen_release(filter, lines->keys, lines->count, request->owner, request->duration_ms,
                            lines->answers);
    case SEEN_VERB_FORGET:
        return forget_lines(self, lines);
    case SEEN_VERB_OFFER:
        return offer_lines(&self->target, request->terms, lines);
    case SEEN_VERB_EXTEND:
        return seen_extend(filter, request->tasks, lines->count, &request->terms, lines->answers);
    case SEEN_VERB_FAIL:
        return seen_fail(filter, request->tasks, lines->count, &request->terms, lines->answers);
    case SEEN_VERB_PUT_BACK:
        return seen_put_back(filter, request->tasks, lines->count, lines->answers);
    case SEEN_VERB_DONE:
        return seen_done(filter, request->tasks, lines->count, lines->answers);
    }
    return SEEN_ERR_ARGUMENT;
}

/* Calls the library so that a stop signal can abandon the call once its grace is over. */
static seen_status call_with_grace(caller *self, const filter_request *request,
                                   const batch *lines) {
    signals_enter_call(self->abandon, self->context,
                       CALL_GRACE_MS + self->extra_grace_ms + lines->count / LINES_PER_MS_OF_GRACE);
    seen_status status = call_library(self, request, lines);
    signals_leave_call();
    return status;
}

/* The reader rejects some keys that the library would take for infohashes, such as a line with two
 * torrents. It cannot do so for a batch that it read before the filter's type was known. This
 * empties those keys, so that the library answers SEEN_INVALID. */
static void empty_false_infohashes(batch *lines) {
    for (size_t i = 0; i < lines->count; i++) {
        if (hidden_fault(lines->keys[i]) != NULL) {
            lines->keys[i].size = 0;
        }
    }
}

/* Makes the first call about a batch, and sets every answer even if the call cannot be made. */
static seen_status ask_first_time(caller *self, const filter_request *request, batch *lines) {
    bool was_open = self->target.filter != NULL;
    seen_status status = prepare_filter(self, lines->count > FEW_LINES);
    if (!was_open && self->target.info.type == SEEN_TYPE_INFOHASH) {
        empty_false_infohashes(lines);
    }
    if (status != SEEN_OK) {
        memset(lines->answers, SEEN_SKIPPED, lines->count);
        return status;
    }
    return call_with_grace(self, request, lines);
}

/* ---- Asking again about the unanswered lines ---- */

/* The unanswered lines of a batch are copied, a part at a time, into a batch of their own. */
typedef struct retry {
    batch *lines;   /* the whole batch */
    bool *in_doubt; /* marks each of `lines` that must stay unknown, so is not asked about again */
    size_t next;    /* the first of `lines` that this round of calls has not reached */

    batch part;        /* the lines for the next call; it shares the text of `lines` */
    size_t capacity;   /* the most lines that `part` holds */
    uint32_t *indexes; /* the index in `lines` of each line of `part` */
    seen_task *tasks;  /* the task of each line of `part`, if the request has tasks */
} retry;

/* Returns false when out of memory. Call retry_free in either case. */
static bool retry_init(retry *self, const filter_request *request, batch *lines, size_t most) {
    size_t capacity = MIN(lines->count + 1, most);
    *self = (retry){.lines = lines,
                    .in_doubt = calloc(lines->count + 1, sizeof(bool)),
                    .part = {.text = lines->text,
                             .rows = malloc(capacity * sizeof(row)),
                             .keys = malloc(capacity * sizeof(seen_item)),
                             .answers = malloc(capacity)},
                    .capacity = capacity,
                    .indexes = malloc(capacity * sizeof(uint32_t)),
                    .tasks = request->tasks != NULL ? malloc(capacity * sizeof(seen_task)) : NULL};
    return self->in_doubt != NULL && self->part.rows != NULL && self->part.keys != NULL &&
           self->part.answers != NULL && self->indexes != NULL &&
           (self->tasks != NULL || request->tasks == NULL);
}

static void retry_free(retry *self) {
    free(self->in_doubt);
    free(self->part.rows);
    free(self->part.keys);
    free(self->part.answers);
    free(self->indexes);
    free(self->tasks);
}

/* Fills `part` with the next lines that need asking about, up to `most` of them. `tasks` are the
 * request's, or NULL. */
static void gather_part(retry *self, const seen_task *tasks, size_t most) {
    const batch *lines = self->lines;
    size_t count = 0;
    for (; self->next < lines->count && count < most; self->next++) {
        size_t index = self->next;
        if (!is_unanswered(lines->answers[index]) || self->in_doubt[index]) {
            continue;
        }
        self->indexes[count] = (uint32_t)index;
        self->part.keys[count] = lines->keys[index];
        if (lines->rows != NULL) {
            self->part.rows[count] = lines->rows[index];
        }
        if (tasks != NULL) {
            self->tasks[count] = tasks[index];
        }
        count++;
    }
    self->part.count = count;
}

/* Returns whether `answer`, on a second try, may be the effect of this worker's first try, whose
 * reply was lost. "Seen" may be its own add, unless the filter can tell who added the item. "Held"
 * may be its own claim. */
static bool may_be_own_effect(const caller *self, seen_verb verb, seen_answer answer) {
    if (verb == SEEN_VERB_CLAIM) {
        return answer == SEEN_YOURS || answer == SEEN_BUSY;
    }
    return answer == SEEN_OLD && (self->target.info.flags & SEEN_INFO_SETTLES) == 0;
}

/* Copies the answers of the part into the whole batch. A line that this worker may have won stays
 * SEEN_UNKNOWN if new lines are printed, so that it is saved and not silently dropped. */
static void merge_answers(const caller *self, seen_verb verb, retry *again) {
    for (size_t i = 0; i < again->part.count; i++) {
        size_t index = again->indexes[i];
        seen_answer answer = again->part.answers[i];
        if (self->prints_new_lines && again->lines->answers[index] == SEEN_UNKNOWN &&
            may_be_own_effect(self, verb, answer)) {
            again->in_doubt[index] = true;
        } else if (answer != SEEN_SKIPPED) {
            again->lines->answers[index] = answer;
        }
    }
}

/* Asks once about each unanswered line, and stops at the first call that fails. A queue that was
 * full may have room for only a few, so it gets one line, and then twice as many in each call. */
static seen_status ask_one_round(caller *self, const filter_request *request, retry *again) {
    filter_request part_request = *request;
    part_request.tasks = again->tasks;
    seen_status status = SEEN_OK;
    size_t most = self->room.is_waiting ? 1 : again->capacity;
    for (again->next = 0; again->next < again->lines->count && status == SEEN_OK;) {
        gather_part(again, request->tasks, most);
        most = MIN(2 * most, again->capacity);
        if (again->part.count > 0) {
            status = call_with_grace(self, &part_request, &again->part);
        }
        if (status == SEEN_OK) {
            room_end_wait(&self->room);
        }
        cli_filter_refresh(&self->target);
        merge_answers(self, request->verb, again);
    }
    return status;
}

/* Makes a round of calls about the unanswered lines, and further rounds while the queue is full. If
 * `waits`, it also goes on for as long as an outage lasts and --retry-for allows. */
static seen_status ask_again(caller *self, const filter_request *request, batch *lines,
                             bool waits) {
    /* A worker that does not wait comes here often, and a small part is enough to show that the
     * master is still down. */
    size_t most = !waits || request->verb == SEEN_VERB_OFFER ? SMALL_BATCH_LINES : MAX_RETRY_LINES;
    retry again;
    seen_status status = SEEN_ERR_MEMORY;
    if (retry_init(&again, request, lines, most)) {
        do {
            status = ask_one_round(self, request, &again);
        } while (
            room_should_retry(&self->room, &self->target, status) ||
            (waits && outage_should_retry(&self->target.outage, self->target.settings, status)));
    } else {
        say("out of memory, so cannot wait after all");
    }
    retry_free(&again);
    return status;
}

/* ---- Asking without waiting ---- */

static try_result result_of_try(caller *self, seen_status status) {
    if (status == SEEN_OK) {
        return TRY_SUCCEEDED;
    }
    if (outage_can_wait(&self->target.outage, self->target.settings, status)) {
        return TRY_AGAIN_LATER;
    }
    report_failure(self, status);
    return TRY_FAILED;
}

try_result caller_try(caller *self, const filter_request *request, batch *lines) {
    seen_status status = ask_first_time(self, request, lines);
    if (room_should_retry(&self->room, &self->target, status)) {
        status = ask_again(self, request, lines, false);
    }
    return result_of_try(self, status);
}

void caller_try_quietly(caller *self, const filter_request *request, batch *lines) {
    (void)ask_first_time(self, request, lines);
}

try_result caller_try_call(caller *self, filter_call_fn call, void *context) {
    seen_status status = prepare_filter(self, true);
    if (status == SEEN_OK) {
        signals_enter_call(self->abandon, self->context, CALL_GRACE_MS + self->extra_grace_ms);
        status = call(context, self->target.filter);
        signals_leave_call();
    }
    return result_of_try(self, status);
}

bool caller_retry_once(caller *self, const filter_request *request, batch *lines) {
    seen_status status = ask_again(self, request, lines, false);
    /* After a success, outage_can_wait ends the outage. */
    if (outage_can_wait(&self->target.outage, self->target.settings, status) || status == SEEN_OK) {
        return true;
    }
    report_failure(self, status);
    return false;
}

/* ---- Waiting for the store ---- */

bool caller_retry_until_answered(caller *self, const filter_request *request, batch *lines) {
    seen_status status = ask_again(self, request, lines, true);
    if (status != SEEN_OK) {
        report_failure(self, status);
    }
    return status == SEEN_OK;
}

/* While guessing in a Cluster, a batch may succeed only because it has no line for the master that
 * is down. If that ended the outage, the next line for that master would be waited for all over
 * again. So the outage lasts until a ping reaches every master. */
static bool is_some_master_still_down(caller *self) {
    if (!self->guesser.is_guessing || self->target.place_info.masters <= 1) {
        return false;
    }
    if (clock_ms() < self->next_ping_ms) {
        return true;
    }
    self->next_ping_ms = clock_ms() + OUTAGE_RECHECK_MS;
    signals_enter_call(self->abandon, self->context, CALL_GRACE_MS);
    seen_status status = seen_ping(self->target.place);
    signals_leave_call();
    return status == SEEN_ERR_UNAVAILABLE;
}

/* Asks the store and waits out an outage, and then starts or stops guessing to suit the outcome.
 * Returns false, after a message, for a failure that no guess may cover. */
static bool ask_and_wait(caller *self, const filter_request *request, batch *lines) {
    uint64_t began_ms = clock_ms();
    seen_status status = ask_first_time(self, request, lines);
    if (status == SEEN_OK && is_some_master_still_down(self)) {
        return true;
    }
    if (room_should_retry(&self->room, &self->target, status)) {
        self->guesser.is_guessing = false; /* the store has answered */
        status = ask_again(self, request, lines, true);
    } else if (outage_should_retry(&self->target.outage, self->target.settings, status)) {
        status = ask_again(self, request, lines, true);
    }
    if (status == SEEN_OK) {
        self->guesser.is_guessing = false;
    } else if (may_guess_after(self, status)) {
        guesser_record_outage(&self->guesser, &self->target, clock_ms() - began_ms);
    } else {
        report_failure(self, status);
        return false;
    }
    return true;
}

/* Answers SEEN_INVALID for the bad infohashes that the library did not get to see, so that they are
 * rejected and not guessed or saved. */
static void mark_invalid_infohashes(batch *lines) {
    for (size_t i = 0; i < lines->count; i++) {
        if (lines->answers[i] == SEEN_SKIPPED && !is_infohash(lines->keys[i])) {
            lines->answers[i] = SEEN_INVALID;
        }
    }
}

bool caller_ask(caller *self, const filter_request *request, batch *lines) {
    bool can_go_on = true;
    if (guesser_should_skip_store(&self->guesser)) {
        memset(lines->answers, SEEN_SKIPPED, lines->count);
    } else {
        can_go_on = ask_and_wait(self, request, lines);
    }
    if ((!can_go_on || self->guesser.is_guessing) && self->target.info.type == SEEN_TYPE_INFOHASH) {
        mark_invalid_infohashes(lines);
    }
    return can_go_on;
}

void caller_guess(caller *self, batch *lines) {
    seen_answer guess = self->target.settings->on_error;
    if (guess != SEEN_SKIPPED) {
        guesser_fill_in(&self->guesser, guess, lines);
    }
}

/* ---- Looking for a rollback of the queue ---- */

static seen_status offer_nothing(caller *self) {
    if (self->target.filter == NULL) {
        return SEEN_OK;
    }
    if (guesser_should_skip_store(&self->guesser)) {
        return SEEN_ERR_UNAVAILABLE;
    }
    filter_request request = {.verb = SEEN_VERB_OFFER,
                              .terms = given_policy(self->target.settings)};
    seen_status status = call_with_grace(self, &request, &(batch){0});
    cli_filter_refresh(&self->target);
    return status;
}

bool caller_check_offers(caller *self) {
    seen_status status = SEEN_OK;
    do {
        status = offer_nothing(self);
    } while (outage_should_retry(&self->target.outage, self->target.settings, status));
    if (status == SEEN_OK) {
        return true;
    }
    bool may_go_on =
        status == SEEN_ERR_UNAVAILABLE && self->target.settings->on_error != SEEN_SKIPPED;
    if (!may_go_on) {
        report_failure(self, status);
    }
    say("warning: cannot check that the queue still has this worker's entries");
    self->target.has_unchecked_offers = true;
    return may_go_on;
}

bool caller_check_offers_once(caller *self) {
    seen_status status = offer_nothing(self);
    outage *wait = &self->target.outage;
    if (status == SEEN_OK && wait->awaits_repair) {
        outage_end(wait);
    }
    if (status == SEEN_OK || status == SEEN_ERR_UNAVAILABLE ||
        outage_can_wait(wait, self->target.settings, status)) {
        return true;
    }
    report_failure(self, status);
    return false;
}
