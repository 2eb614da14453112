#include "run/claims.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/signals.h"

enum {
    RENEWALS_PER_LEASE = 3,
    REMINDER_MS = 60000
};

bool claims_init(claims *self, const settings *given) {
    *self = (claims){
        .settings = given,
        .asker.target = cli_filter_for_worker(given, given->operands[0]),
        .requests = requests_for_jobs(given),
        .backlog.journal = &self->journal,
        .slots = calloc(given->jobs, sizeof(claim)),
        .request = {.keys = calloc(given->jobs, sizeof(seen_item)), .answers = malloc(given->jobs)},
        .subjects = calloc(given->jobs, sizeof(size_t)),
        .unrecorded = rescue_for(given, "unrecorded", "done but not recorded"),
        .unfinished = rescue_for(given, "unfinished", "left unfinished"),
    };
    if (self->slots == NULL || self->request.keys == NULL || self->request.answers == NULL ||
        self->subjects == NULL) {
        say("out of memory");
        return false;
    }
    return true;
}

void claims_free(claims *self) {
    for (size_t slot = 0; self->slots != NULL && slot < self->settings->jobs; slot++) {
        free(self->slots[slot].text);
    }
    free(self->slots);
    free(self->request.keys);
    free(self->request.answers);
    free(self->subjects);
    backlog_free(&self->backlog);
}

bool claims_cut_short(const claims *self) {
    return self->store_failed || self->cannot_go_on || signals_stop() != 0;
}

static bool puts_off(const claims *self) {
    return self->puts_off && !claims_cut_short(self);
}

/* Once the store has failed, nothing waits for it again. A worker that was putting calls off
 * knows which servers are down, and can still tell the others. */
static void ask(claims *self, line_action action, batch *lines) {
    bool knows_who_is_down =
        self->puts_off && self->asker.target.postpones && self->asker.target.outage.ongoing;
    if ((self->store_failed && !knows_who_is_down) || lines->count == 0) {
        memset(lines->answers, SEEN_SKIPPED, lines->count);
        return;
    }
    self->asker.action = &action;
    if (self->store_failed) {
        asker_try_quietly(&self->asker, lines);
    } else {
        self->store_failed = !(puts_off(self) ? asker_try : asker_ask)(&self->asker, lines);
    }
    self->asker.action = NULL;
    cli_filter_refresh(&self->asker.target);
}

void claims_check(claims *self, batch *lines) {
    ask(self, request_check(), lines);
}

void claims_set_aside(claims *self, const char *line, size_t size) {
    if (!self->input_is_lasting) {
        rescue_save(&self->unfinished, line, size);
    }
}

static seen_item key_of(const claim *work) {
    return (seen_item){work->text + work->line_size, work->key_size};
}

/* Asks about the claims in one state, whose slots are then in `subjects`. Returns how many. */
static size_t ask_about(claims *self, claim_state state, line_action action) {
    self->request.count = 0;
    for (size_t slot = 0; slot < self->settings->jobs; slot++) {
        if (self->slots[slot].state == state) {
            self->subjects[self->request.count] = slot;
            self->request.keys[self->request.count++] = key_of(&self->slots[slot]);
        }
    }
    ask(self, action, &self->request);
    return self->request.count;
}

static void close_claim(claims *self, claim *work, bool store_heard) {
    if (work->state == CLAIM_DONE) {
        self->counts.done++;
        if (!store_heard) {
            self->counts.unrecorded++;
            rescue_save(&self->unrecorded, work->text, work->line_size);
        }
    } else if (work->state == CLAIM_FAILED) {
        self->counts.failed++;
    } else if (work->state == CLAIM_OUSTED) {
        self->counts.skipped++;
    } else {
        self->counts.unfinished++;
        claims_set_aside(self, work->text, work->line_size);
    }
    work->state = CLAIM_FREE; /* its text stays: a call that was abandoned may still read it */
    self->busy--;
}

/* The queue answers SEEN_YOURS where it has kept a success, or counted a failure. */
static void note_queued_end(claims *self, const claim *work) {
    self->counts.given_up +=
        work->state == CLAIM_FAILED && work->attempt >= self->settings->attempts;
    if (work->state == CLAIM_DONE && !self->filter_was_full) {
        say("warning: %s has no room, so its queue keeps the items that are done until it has",
            shown(self->asker.target.address).text);
        self->filter_was_full = true;
    }
}

static void settle(claims *self, claim_state state, line_action action) {
    size_t count = ask_about(self, state, action);
    for (size_t i = 0; i < count; i++) {
        claim *work = &self->slots[self->subjects[i]];
        if (self->settings->queue && self->request.answers[i] == SEEN_YOURS) {
            note_queued_end(self, work);
        }
        bool store_heard = !is_unanswered(self->request.answers[i]);
        if (store_heard || !puts_off(self) || !self->asker.target.outage.ongoing) {
            close_claim(self, work, store_heard);
        }
    }
}

static message name_of(const claim *work) {
    seen_item line = without_line_end(work->text, work->line_size);
    return message_of("%.*s", (int)line.size, (const char *)line.data);
}

static void give_up(claims *self, const char *deed, int error) {
    if (!self->cannot_go_on) {
        say("cannot %s: %s", deed, strerror(error));
    }
    self->cannot_go_on = true;
}

/* A cause that would fail every job ends the run instead. */
static claim_state judge_no_start(claims *self, const claim *work, int error) {
    const char *program = self->settings->operands[1];
    bool quoted_whole = error == ENOENT && strchr(program, ' ') != NULL;
    if (error == E2BIG || error == EILSEQ || (has_placeholder(program) && !quoted_whole)) {
        say("%s, so no job for '%s'", error == EILSEQ ? LINE_HOLDS_NUL : strerror(error),
            name_of(work).text);
        return CLAIM_FAILED;
    }
    bool told = self->cannot_go_on;
    give_up(self, message_of("run '%s'", shown(program).text).text, error);
    if (quoted_whole && !told) {
        say("no shell reads the command, so give its words as separate arguments");
    }
    return CLAIM_UNFINISHED;
}

/* A line earns no cooldown where the fault is not its own. */
static claim_state judge_failure(claims *self, const claim *work, const job_report *report) {
    if (report->end == JOB_NOT_STARTED) {
        return judge_no_start(self, work, report->error);
    }
    if (report->end == JOB_FAILED && signals_stop() != 0) {
        return CLAIM_UNFINISHED; /* a service manager or a shutdown signals the jobs too */
    }
    if (poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, 0) > 0) {
        give_up(self, "write to standard output", EPIPE);
        return CLAIM_UNFINISHED;
    }
    self->counts.timed_out += report->end == JOB_TIMED_OUT;
    return CLAIM_FAILED;
}

/* Returns whether any job had ended. */
static bool take_reports(claims *self) {
    bool any = false;
    for (job_report report; jobs_next_report(&self->jobs, &report); any = true) {
        claim *work = &self->slots[report.slot];
        if (report.end == JOB_SUCCEEDED) {
            work->state = CLAIM_DONE;
        } else if (work->state == CLAIM_OUSTED) {
            close_claim(self, work, true);
        } else if (report.end == JOB_STOPPED) {
            work->state = CLAIM_UNFINISHED;
        } else {
            work->state = judge_failure(self, work, &report);
        }
    }
    return any;
}

static bool is_running(const claim *work) {
    return work->state == CLAIM_RUNNING || work->state == CLAIM_FINISHING ||
           work->state == CLAIM_OUSTED;
}

/* No report will come from a supervisor that has died. */
static bool note_lost_jobs(claims *self) {
    for (size_t slot = 0; self->jobs.lost && slot < self->settings->jobs; slot++) {
        if (is_running(&self->slots[slot])) {
            self->slots[slot].state = CLAIM_UNFINISHED;
        }
    }
    self->cannot_go_on = self->cannot_go_on || self->jobs.lost;
    return self->jobs.lost;
}

static void schedule_renewal(claims *self, uint64_t leased_at_ms) {
    self->renew_at_ms = leased_at_ms + 1 + self->settings->lease_ms / RENEWALS_PER_LEASE;
}

static void renew(claims *self) {
    uint64_t asked_ms = clock_ms();
    schedule_renewal(self, asked_ms);
    size_t count = ask_about(self, CLAIM_RUNNING, self->requests.renew);
    self->renewal_missed = false;
    for (size_t i = 0; i < count; i++) {
        claim *work = &self->slots[self->subjects[i]];
        seen_answer answer = self->request.answers[i];
        /* While the lease held, "seen" is a false positive or a plain add, not another's job. */
        if (answer == SEEN_OLD && clock_ms() < work->held_until_ms) {
            work->state = CLAIM_FINISHING;
        } else if (answer == SEEN_OLD || answer == SEEN_BUSY) {
            say("stopping a job whose lease has passed to another worker: %s", name_of(work).text);
            work->state = CLAIM_OUSTED;
            jobs_stop(&self->jobs, self->subjects[i]);
        } else if (!is_unanswered(answer)) {
            work->held_until_ms = asked_ms + self->settings->lease_ms;
        } else {
            self->renewal_missed = true;
        }
    }
}

/* Through a long outage, every job that succeeds adds one. */
static void mention_unrecorded(claims *self) {
    if (self->unrecorded.unreported > 0 && clock_ms() >= self->remind_at_ms) {
        rescue_report(&self->unrecorded);
        self->remind_at_ms = clock_ms() + REMINDER_MS;
    }
}

static void pass_claimed_lines(const void *origin, text_fn take, void *context) {
    const claims *self = origin;
    for (size_t slot = 0; slot < self->settings->jobs; slot++) {
        if (self->slots[slot].state != CLAIM_FREE) {
            take(context, self->slots[slot].text, self->slots[slot].line_size);
        }
    }
}

/* At an early end, lines that are saved stay in the journal until a message has named their file.
 */
static void journal_claims(claims *self) {
    if (!claims_cut_short(self)) {
        journal_write(&self->journal, JOURNAL_SENT, pass_claimed_lines, self);
    }
}

static void settle_all(claims *self) {
    settle(self, CLAIM_DONE, self->requests.confirm);
    settle(self, CLAIM_FAILED, self->requests.fail);
    settle(self, CLAIM_UNFINISHED, self->requests.hand_back);
    mention_unrecorded(self);
    journal_claims(self);
}

void claims_try_once(claims *self, line_action action) {
    self->asker.action = &action;
    self->request.count = 0;
    self->store_failed = !asker_try(&self->asker, &self->request);
    self->asker.action = NULL;
    cli_filter_refresh(&self->asker.target);
}

static bool has_calls_put_off(const claims *self) {
    return puts_off(self) && self->asker.target.outage.ongoing;
}

static void catch_up(claims *self) {
    settle_all(self);
    if (self->renewal_missed) {
        renew(self);
    }
    if (!claims_cut_short(self)) {
        claims_try_once(self, request_every_master(&self->asker.target));
        asker_review(&self->asker);
    }
    self->catch_up_at_ms = clock_ms() + RECHECK_MS;
}

void claims_tend(claims *self) {
    bool ended = take_reports(self);
    if (note_lost_jobs(self) || ended) {
        settle_all(self);
    }
    if (self->busy > 0 && clock_ms() >= self->renew_at_ms) {
        renew(self);
    }
    if (has_calls_put_off(self) && clock_ms() >= self->catch_up_at_ms) {
        catch_up(self);
    }
}

bool claims_wait(const claims *self, int fd, uint64_t until_ms) {
    until_ms = has_calls_put_off(self) ? MIN(until_ms, self->catch_up_at_ms) : until_ms;
    struct pollfd events[] = {{.fd = fd, .events = POLLIN},
                              {.fd = self->jobs.reports, .events = POLLIN}};
    poll(events, 2, clock_wait_until(self->busy > 0 ? MIN(self->renew_at_ms, until_ms) : until_ms));
    return events[0].revents != 0;
}

static claim new_claim(const claims *self, const job_input *input, uint64_t asked_ms) {
    claim work = {.state = CLAIM_RUNNING,
                  .key_size = input->key.size,
                  .held_until_ms = asked_ms + self->settings->lease_ms,
                  .attempt = input->attempt};
    if (self->asker.target.info.type == SEEN_TYPE_INFOHASH) {
        (void)seen_parse_infohash(input->key.data, input->key.size, work.infohash);
    }
    return work;
}

static claim *find_claim(const claims *self, const claim *wanted, seen_item key) {
    bool by_infohash = self->asker.target.info.type == SEEN_TYPE_INFOHASH;
    for (size_t slot = 0; slot < self->settings->jobs; slot++) {
        claim *work = &self->slots[slot];
        if (work->state != CLAIM_FREE &&
            (by_infohash ? memcmp(work->infohash, wanted->infohash, INFOHASH_SIZE) == 0
                         : work->key_size == key.size &&
                               memcmp(key_of(work).data, key.data, key.size) == 0)) {
            return work;
        }
    }
    return NULL;
}

static void set_token(claim *work, uint64_t token) {
    memcpy(work->text + work->line_size + work->key_size, &token, sizeof token);
}

static void start_job(claims *self, claim work, seen_item line, const job_input *input,
                      uint64_t token) {
    work.line_size = line.size;
    work.text = malloc(line.size + work.key_size + sizeof token);
    if (work.text == NULL) {
        give_up(self, "start a job", ENOMEM);
        claims_set_aside(self, line.data, line.size);
        return;
    }
    memcpy(mempcpy(work.text, line.data, line.size), input->key.data, work.key_size);
    set_token(&work, token);
    size_t slot = 0;
    while (self->slots[slot].state != CLAIM_FREE) {
        slot++;
    }
    if (self->busy++ == 0) {
        schedule_renewal(self, work.held_until_ms - self->settings->lease_ms);
    }
    free(self->slots[slot].text);
    self->slots[slot] = work;
    jobs_start(&self->jobs, slot, input);
}

/* The store calls a lease ours both for a repeat of a running line and after a lost reply, so it is
 * the claims that tell whether to start. False for such a repeat. */
static bool start_claim(claims *self, const char *line, size_t size, seen_item key,
                        uint64_t asked_ms) {
    job_input input = {without_line_end(line, size), key, 1, self->delimiter};
    claim work = new_claim(self, &input, asked_ms);
    if (find_claim(self, &work, key) != NULL) {
        return false;
    }
    start_job(self, work, (seen_item){line, size}, &input, 0);
    return true;
}

void claims_start_task(claims *self, const seen_task *task, uint64_t asked_ms) {
    job_input input = {task->payload, task->item, task->attempt, 0};
    claim work = new_claim(self, &input, asked_ms);
    claim *running = find_claim(self, &work, task->item);
    if (running != NULL && (running->state == CLAIM_RUNNING || running->state == CLAIM_DONE)) {
        /* Our own lease ran out, as in an outage. Its job carries on, or is recorded, under the new
         * one. */
        running->attempt = task->attempt;
        set_token(running, task->token);
        return;
    }
    /* The line to save is the key, which `seen add` takes without knowing the payload's columns. */
    char line[SEEN_MAX_PAYLOAD + 1];
    *(char *)mempcpy(line, task->item.data, task->item.size) = self->settings->line_end;
    start_job(self, work, (seen_item){line, task->item.size + 1}, &input, task->token);
}

static bool postpone(claims *self, const batch *lines, size_t index, seen_answer answer) {
    batch one = batch_part(lines, index, 1);
    one.answers = &answer;
    if (!puts_off(self)) {
        return false;
    }
    if (!backlog_add(&self->backlog, &one)) {
        give_up(self, "keep a line for later", ENOMEM);
    }
    return !self->cannot_go_on;
}

size_t claims_take(claims *self, const batch *lines, size_t count) {
    for (size_t i = 0; i < count; i++) {
        self->request.keys[i] = lines->keys[self->subjects[i]];
    }
    self->request.count = count;
    uint64_t asked_ms = clock_ms();
    ask(self, request_claim(self->settings), &self->request);
    size_t seen = 0;
    for (size_t i = 0; i < count; i++) {
        row line = lines->rows[self->subjects[i]];
        const seen_item *key = &lines->keys[self->subjects[i]];
        seen_answer answer = self->request.answers[i];
        bool ours = answer == SEEN_NEW || answer == SEEN_YOURS;
        if (is_unanswered(answer)) {
            if (!postpone(self, lines, self->subjects[i], answer)) {
                claims_set_aside(self, lines->text + line.offset, line.size);
            }
        } else if (!ours ||
                   !start_claim(self, lines->text + line.offset, line.size, *key, asked_ms)) {
            refusals_note(&self->refused, key);
            self->counts.skipped++;
            seen += answer == SEEN_OLD;
        }
    }
    journal_claims(self);
    return seen;
}

void claims_stop_all(claims *self) {
    for (size_t slot = 0; slot < self->settings->jobs; slot++) {
        if (is_running(&self->slots[slot])) {
            jobs_stop(&self->jobs, slot);
        }
    }
    settle_all(self); /* what was put off */
    while (self->busy > 0) {
        claims_wait(self, -1, UINT64_MAX);
        claims_tend(self);
    }
}

void claims_write_off(claims *self) {
    take_reports(self);
    for (size_t slot = 0; slot < self->settings->jobs; slot++) {
        if (self->slots[slot].state != CLAIM_FREE) {
            close_claim(self, &self->slots[slot], false);
        }
    }
}
