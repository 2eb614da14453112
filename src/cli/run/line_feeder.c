/* This file checks and claims lines and starts their jobs, as line_feeder.h describes. */
#include "run/line_feeder.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "run/tend.h"

enum {
    /* Once this many claims have found their line seen, other workers are evidently ahead of this
     * one, and the rest of the batch is checked again. */
    SEEN_CLAIMS_BEFORE_RECHECK = 32
};

static bool is_cut_short(const line_feeder *self) {
    return pool_is_cut_short(self->pool);
}

static bool is_stopping(const line_feeder *self) {
    return pool_is_stopping(self->pool);
}

/* Returns a row's text, with its line end. */
static seen_item text_of_row(const batch *lines, size_t index) {
    return (seen_item){lines->text + lines->rows[index].offset, lines->rows[index].size};
}

/* ---- Keys that the store has just refused ----
 *
 * A popular line that is held or cooling down would cost a round trip for each of its repeats. So a
 * refused key is remembered, until the feeder next waits or the batch ends. The tree only points at
 * the keys of the batch. */

static int compare_keys(const void *left, const void *right) {
    const seen_item *first = left;
    const seen_item *second = right;
    if (first->size != second->size) {
        return first->size < second->size ? -1 : 1;
    }
    return memcmp(first->data, second->data, first->size);
}

/* When out of memory this does nothing, and the key's repeats are merely asked about. */
static void remember_refusal(line_feeder *self, const seen_item *key) {
    (void)tsearch(key, &self->refused_keys, compare_keys);
}

static bool was_refused(const line_feeder *self, const seen_item *key) {
    return tfind(key, &self->refused_keys, compare_keys) != NULL;
}

static void free_nothing(void *key) {
    (void)key;
}

static void forget_refusals(line_feeder *self) {
    tdestroy(self->refused_keys, free_nothing);
    self->refused_keys = NULL;
}

/* ---- Finding and claiming candidates ---- */

/* Checks the rows from `next` on. A check is never guessed, so that --on-error guesses each line
 * only once, at its claim. Lines that stay unanswered are candidates. */
static void check_rest(line_feeder *self) {
    batch rest = {.keys = self->lines.keys + self->next,
                  .answers = self->lines.answers + self->next,
                  .count = self->lines.count - self->next};
    pool_ask(self->pool, &(filter_request){.verb = SEEN_VERB_CHECK}, &rest);
}

/* Returns why a line cannot be passed to a job, or NULL if it can. */
static const char *why_not_an_argument(seen_item line) {
    if (line.size > MAX_ARGUMENT_SIZE) {
        return LINE_IS_TOO_LONG;
    }
    return memchr(line.data, '\0', line.size) != NULL ? LINE_HOLDS_NUL : NULL;
}

/* Moves `next` to the next candidate, and counts or rejects the lines that it passes. Returns false
 * at the end of the batch. */
static bool find_candidate(line_feeder *self) {
    for (; self->next < self->lines.count; self->next++) {
        seen_answer answer = self->lines.answers[self->next];
        if (answer == SEEN_INVALID) {
            continue; /* it was rejected after the check */
        }
        const char *reason = why_not_an_argument(batch_line(&self->lines, self->next));
        if (reason != NULL) {
            reject_row(&self->rejects, &self->lines, self->next, reason);
        } else if (answer == SEEN_OLD || was_refused(self, &self->lines.keys[self->next])) {
            self->pool->counts.skipped++;
        } else {
            return true;
        }
    }
    return false;
}

/* Keeps a row whose claim got no answer: in the backlog if possible, or else as unfinished. */
static void postpone_or_spill(line_feeder *self, size_t index, seen_answer answer) {
    if (pool_is_postponing(self->pool)) {
        batch line = batch_part(&self->lines, index, 1);
        line.answers = &answer;
        if (backlog_add(&self->backlog, &line)) {
            return;
        }
        pool_fail(self->pool, "keep a line for later", ENOMEM);
    }
    pool_spill_unfinished(self->pool, text_of_row(&self->lines, index));
}

/* Returns the delimiter if the input is a table of several columns, and otherwise 0. */
static char delimiter_of_rows(const line_feeder *self) {
    dialect form = self->reader.table.layout.form;
    if (self->settings->fields.count == 0 || form.delimiter == form.line_end) {
        return 0;
    }
    return form.delimiter;
}

/* Acts on the answer to the claim of one row, which was sent at `claimed_ms`.
 *
 * The store answers SEEN_YOURS both for a repeat of a line whose job is running, and for a claim
 * that was made again after a lost reply. Only the pool can tell which it is. */
static void handle_claim_answer(line_feeder *self, size_t index, seen_answer answer,
                                uint64_t claimed_ms) {
    const seen_item *key = &self->lines.keys[index];
    if (is_unanswered(answer)) {
        postpone_or_spill(self, index, answer);
    } else if ((answer == SEEN_NEW || answer == SEEN_YOURS) && !pool_has_key(self->pool, *key)) {
        pool_start_line(self->pool, text_of_row(&self->lines, index), *key, self->delimiter,
                        claimed_ms);
    } else {
        remember_refusal(self, key);
        self->pool->counts.skipped++;
    }
}

/* Claims a candidate for each free slot in one call, and starts the jobs of the lines that it wins.
 * Returns how many of the candidates turned out to be seen. */
static size_t fill_free_slots(line_feeder *self) {
    job_pool *pool = self->pool;
    batch *claim = &self->claim;
    while (claim->count < pool_count_free_slots(pool) && find_candidate(self)) {
        self->claim_rows[claim->count] = self->next;
        claim->keys[claim->count++] = self->lines.keys[self->next++];
    }
    uint64_t claimed_ms = clock_ms();
    filter_request request = {.verb = SEEN_VERB_CLAIM, .duration_ms = self->settings->lease_ms};
    pool_ask(pool, &request, claim);
    if (!pool->store_failed) {
        caller_guess(&pool->caller, claim);
    }
    size_t seen = 0;
    for (size_t i = 0; i < claim->count; i++) {
        handle_claim_answer(self, self->claim_rows[i], claim->answers[i], claimed_ms);
        if (claim->answers[i] == SEEN_OLD) {
            seen++;
        }
    }
    claim->count = 0;
    pool_update_journal(pool);
    return seen;
}

/* ---- One batch ---- */

static void wait_for_free_slot(line_feeder *self) {
    pool_tend(self->pool);
    while (pool_count_free_slots(self->pool) == 0 && !is_stopping(self)) {
        forget_refusals(self); /* a lease or a cooldown may end during the wait */
        pool_wait(self->pool, -1, UINT64_MAX);
        pool_tend(self->pool);
    }
}

/* Drops the rows before `next` from JOURNAL_UNSENT. Each of them has been skipped, or has entered
 * another section. Lines from the backlog are not in JOURNAL_UNSENT at all. */
static void drop_handled_rows_from_journal(line_feeder *self) {
    bool is_from_backlog = self->backlog_taken > 0;
    if (self->next > 0 && !is_from_backlog && !is_cut_short(self)) {
        row last = self->lines.rows[self->next - 1];
        size_t end = last.offset + last.size;
        journal_drop(&self->pool->journal, JOURNAL_UNSENT, end - self->unsent_start);
        self->unsent_start = end;
    }
}

static void spill_candidates(line_feeder *self) {
    while (find_candidate(self)) {
        pool_spill_unfinished(self->pool, text_of_row(&self->lines, self->next++));
    }
}

/* Returns once each of `lines` has been skipped, postponed, started or saved, or the run is
 * cut short. */
static void feed_batch(line_feeder *self, batch lines) {
    self->lines = lines;
    self->next = 0;
    check_rest(self);
    reject_invalid_lines(&self->rejects, &self->lines, self->pool->caller.target.info.type);
    size_t seen_claims = 0;
    while (!is_cut_short(self) && find_candidate(self)) {
        drop_handled_rows_from_journal(self);
        wait_for_free_slot(self);
        if (!is_stopping(self)) {
            seen_claims += fill_free_slots(self);
        } else if (!is_cut_short(self)) {
            spill_candidates(self);
            pool_update_journal(self->pool);
        }
        if (seen_claims >= SEEN_CLAIMS_BEFORE_RECHECK) {
            check_rest(self);
            seen_claims = 0;
        }
    }
    drop_handled_rows_from_journal(self);
    forget_refusals(self);
}

/* ---- The backlog ---- */

/* If the outage is over, feeds the lines that it postponed. Nothing can be added to the backlog
 * meanwhile, so if another outage comes, the pool's calls wait for it to end. */
static void feed_backlog(line_feeder *self) {
    const batch *postponed = &self->backlog.lines;
    if (postponed->count == 0 || self->pool->caller.target.outage.ongoing) {
        return;
    }
    self->pool->may_postpone = false;
    while (self->backlog_taken < postponed->count && !is_cut_short(self)) {
        batch part = batch_part(postponed, self->backlog_taken, SMALL_BATCH_LINES);
        self->backlog_taken += part.count;
        feed_batch(self, part);
    }
    if (!is_cut_short(self)) {
        backlog_clear(&self->backlog);
        self->backlog_taken = 0;
        self->pool->may_postpone = true;
    }
}

static void wait_until_backlog_is_fed(line_feeder *self) {
    feed_backlog(self);
    while (self->backlog.lines.count > 0 && !is_stopping(self)) {
        pool_wait(self->pool, -1, UINT64_MAX);
        pool_tend(self->pool);
        feed_backlog(self);
    }
}

/* ---- The whole input ---- */

/* Returns whether a warm stop has more to read from `fd`. A writer may never pause, so unless the
 * writer has gone, it reads only what the pipe held at first. A regular file keeps its lines. */
static bool has_lines_to_save(line_feeder *self, int fd) {
    uint64_t done = self->reader.input.files.done;
    int waiting = 0;
    if (self->pool->input_keeps_lines || ioctl(fd, FIONREAD, &waiting) != 0) {
        return false;
    }
    self->input_limit = MIN(self->input_limit, done + (uint64_t)waiting);
    bool writer_has_gone = poll(&(struct pollfd){.fd = fd}, 1, 0) > 0;
    return done < self->input_limit || writer_has_gone;
}

/* The reader calls this before each read. It brings the journal up to date, tends the pool and the
 * backlog until `fd` is readable, and returns false if nothing more is to be read. */
static bool wait_for_input(void *context, int fd) {
    line_feeder *self = context;
    journal_before_read(&self->pool->journal, &self->reader, &self->input);
    for (bool ready = false; !ready && !is_stopping(self);) {
        feed_backlog(self);
        ready = !is_stopping(self) && pool_wait(self->pool, fd, UINT64_MAX);
        pool_tend(self->pool);
    }
    return !is_stopping(self) || (!is_cut_short(self) && has_lines_to_save(self, fd));
}

/* A writer that still had a reader would go on filling the pipe with lines that nobody gets. */
static void close_input(void) {
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (nothing > STDIN_FILENO) {
        dup2(nothing, STDIN_FILENO);
        close(nothing);
    }
}

void line_feeder_run(line_feeder *self) {
    self->reader.input.files.await = wait_for_input;
    self->reader.input.files.await_context = self;
    while (!is_cut_short(self) && reader_next(&self->reader, &self->input)) {
        self->delimiter = delimiter_of_rows(self);
        self->unsent_start = self->input.rows[0].offset;
        journal_write_unsent(&self->pool->journal, &self->reader, &self->input);
        feed_batch(self, self->input);
        if (backlog_is_half_full(&self->backlog)) { /* the next batch might not fit */
            wait_until_backlog_is_fed(self);
        }
    }
    wait_until_backlog_is_fed(self);
    close_input();
}

void line_feeder_spill_rest(line_feeder *self, bool answers_are_valid) {
    job_pool *pool = self->pool;
    for (size_t i = 0; i < self->claim.count; i++) { /* a claim that was abandoned */
        pool_spill_unfinished(pool, text_of_row(&self->lines, self->claim_rows[i]));
    }
    if (answers_are_valid) {
        spill_candidates(self);
    }
    while (self->next < self->lines.count) {
        pool_spill_unfinished(pool, text_of_row(&self->lines, self->next++));
    }
    for (size_t i = self->backlog_taken; i < self->backlog.lines.count; i++) {
        pool_spill_unfinished(pool, text_of_row(&self->backlog.lines, i));
    }
    pool_spill_unfinished(pool, reader_leftover(&self->reader, &self->input));
}

/* ---- Setting up ---- */

void line_feeder_init(line_feeder *self, const settings *given, job_pool *pool) {
    *self = (line_feeder){.settings = given,
                          .pool = pool,
                          .reader = reader_for(given, &pool->caller.target.info, &self->rejects),
                          .backlog.journal = &pool->journal,
                          .input_limit = UINT64_MAX};
}

bool line_feeder_allocate(line_feeder *self) {
    size_t slots = self->settings->jobs;
    self->claim.keys = calloc(slots, sizeof(seen_item));
    self->claim.answers = malloc(slots);
    self->claim_rows = calloc(slots, sizeof(size_t));
    if (self->claim.keys == NULL || self->claim.answers == NULL || self->claim_rows == NULL) {
        say("out of memory");
        return false;
    }
    return batch_init(&self->input, batch_policy_for(false, false, self->settings->memory));
}

void line_feeder_free(line_feeder *self) {
    reader_close(&self->reader);
    batch_free(&self->input);
    backlog_free(&self->backlog);
    free(self->claim.keys);
    free(self->claim.answers);
    free(self->claim_rows);
}
