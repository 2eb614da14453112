#include "run/ledger.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/signals.h"
#include "run/requests.h"

enum {
    RENEWALS_PER_LEASE = 3,
    REMINDER_MS = 60000
};

bool ledger_init(ledger *self, const settings *given) {
    *self = (ledger){
        .settings = given,
        .asker.store = store_for_worker(given, given->operands[0]),
        .tasks = calloc(given->jobs, sizeof(task)),
        .request = {.keys = calloc(given->jobs, sizeof(seen_item)), .answers = malloc(given->jobs)},
        .subjects = calloc(given->jobs, sizeof(size_t)),
        .unrecorded = rescue_for(given, "unrecorded", "done but not recorded"),
        .unfinished = rescue_for(given, "unfinished", "left unfinished"),
    };
    if (self->tasks == NULL || self->request.keys == NULL || self->request.answers == NULL ||
        self->subjects == NULL) {
        say("out of memory");
        return false;
    }
    return true;
}

void ledger_free(ledger *self) {
    for (size_t slot = 0; self->tasks != NULL && slot < self->settings->jobs; slot++) {
        free(self->tasks[slot].text);
    }
    free(self->tasks);
    free(self->request.keys);
    free(self->request.answers);
    free(self->subjects);
}

/* Once the store has failed, nothing waits for it again. */
static void ask(ledger *self, line_job job, batch *lines) {
    if (self->store_failed || lines->count == 0) {
        memset(lines->answers, SEEN_SKIPPED, lines->count);
        return;
    }
    self->asker.job = &job;
    self->store_failed = !asker_ask(&self->asker, lines);
    self->asker.job = NULL;
}

void ledger_check(ledger *self, batch *lines) {
    ask(self, request_check(), lines);
}

void ledger_set_aside(ledger *self, const char *line, size_t size) {
    if (!self->input_is_lasting) {
        rescue_save(&self->unfinished, line, size);
    }
}

static seen_item key_of(const task *work) {
    return (seen_item){work->text + work->line_size, work->key_size};
}

/* Asks about the tasks in one state, whose slots are then in `subjects`. Returns how many. */
static size_t ask_about(ledger *self, task_state state, line_job job) {
    self->request.count = 0;
    for (size_t slot = 0; slot < self->settings->jobs; slot++) {
        if (self->tasks[slot].state == state) {
            self->subjects[self->request.count] = slot;
            self->request.keys[self->request.count++] = key_of(&self->tasks[slot]);
        }
    }
    ask(self, job, &self->request);
    return self->request.count;
}

static void close_task(ledger *self, task *work, bool store_heard) {
    if (work->state == TASK_DONE) {
        self->counts.done++;
        if (!store_heard) {
            self->counts.unrecorded++;
            rescue_save(&self->unrecorded, work->text, work->line_size);
        }
    } else if (work->state == TASK_FAILED) {
        self->counts.failed++;
    } else if (work->state == TASK_OUSTED) {
        self->counts.skipped++;
    } else {
        self->counts.unfinished++;
        ledger_set_aside(self, work->text, work->line_size);
    }
    work->state = TASK_FREE; /* its text stays: a call that was abandoned may still read it */
    self->busy--;
}

static void settle(ledger *self, task_state state, line_job job) {
    size_t count = ask_about(self, state, job);
    for (size_t i = 0; i < count; i++) {
        close_task(self, &self->tasks[self->subjects[i]], !is_unanswered(self->request.answers[i]));
    }
}

static phrase name_of(const task *work) {
    seen_item line = without_line_end(work->text, work->line_size);
    return phrase_of("%.*s", (int)line.size, (const char *)line.data);
}

static void give_up(ledger *self, const char *deed, int error) {
    if (!self->cannot_go_on) {
        say("cannot %s: %s", deed, strerror(error));
    }
    self->cannot_go_on = true;
}

/* A cause that would fail every job ends the run instead. */
static task_state judge_no_start(ledger *self, const task *work, int error) {
    const char *program = self->settings->operands[1];
    bool quoted_whole = error == ENOENT && strchr(program, ' ') != NULL;
    if (error == E2BIG || (has_placeholder(program) && !quoted_whole)) {
        say("%s, so no job for '%s'", strerror(error), name_of(work).text);
        return TASK_FAILED;
    }
    bool told = self->cannot_go_on;
    give_up(self, phrase_of("run '%s'", shown(program).text).text, error);
    if (quoted_whole && !told) {
        say("no shell reads the command, so give its words as separate arguments");
    }
    return TASK_UNFINISHED;
}

/* A line earns no cooldown where the fault is not its own. */
static task_state judge_failure(ledger *self, const task *work, const job_report *report) {
    if (report->end == JOB_NOT_STARTED) {
        return judge_no_start(self, work, report->error);
    }
    if (report->end == JOB_FAILED && signals_stop() != 0) {
        return TASK_UNFINISHED; /* a service manager or a shutdown signals the jobs too */
    }
    if (poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, 0) > 0) {
        give_up(self, "write to standard output", EPIPE);
        return TASK_UNFINISHED;
    }
    self->counts.timed_out += report->end == JOB_TIMED_OUT;
    return TASK_FAILED;
}

/* Returns whether any job had ended. */
static bool take_reports(ledger *self) {
    bool any = false;
    for (job_report report; crew_next_report(&self->crew, &report); any = true) {
        task *work = &self->tasks[report.slot];
        if (report.end == JOB_SUCCEEDED) {
            work->state = TASK_DONE;
        } else if (work->state == TASK_OUSTED) {
            close_task(self, work, true);
        } else if (report.end == JOB_STOPPED) {
            work->state = TASK_UNFINISHED;
        } else {
            work->state = judge_failure(self, work, &report);
        }
    }
    return any;
}

static bool is_running(const task *work) {
    return work->state == TASK_RUNNING || work->state == TASK_FINISHING ||
           work->state == TASK_OUSTED;
}

/* No report will come from a foreman that has died. */
static bool note_lost_crew(ledger *self) {
    for (size_t slot = 0; self->crew.lost && slot < self->settings->jobs; slot++) {
        if (is_running(&self->tasks[slot])) {
            self->tasks[slot].state = TASK_UNFINISHED;
        }
    }
    self->cannot_go_on = self->cannot_go_on || self->crew.lost;
    return self->crew.lost;
}

static void schedule_renewal(ledger *self, uint64_t leased_at_ms) {
    self->renew_at_ms = leased_at_ms + 1 + self->settings->lease_ms / RENEWALS_PER_LEASE;
}

static void renew(ledger *self) {
    uint64_t asked_ms = clock_ms();
    schedule_renewal(self, asked_ms);
    size_t count = ask_about(self, TASK_RUNNING, request_renewal(&self->settings->lease_ms));
    for (size_t i = 0; i < count; i++) {
        task *work = &self->tasks[self->subjects[i]];
        seen_answer answer = self->request.answers[i];
        /* While the lease held, "seen" is a false positive or a plain add, not another's job. */
        if (answer == SEEN_OLD && clock_ms() < work->held_until_ms) {
            work->state = TASK_FINISHING;
        } else if (answer == SEEN_OLD || answer == SEEN_BUSY) {
            say("stopping a job whose lease has passed to another worker: %s", name_of(work).text);
            work->state = TASK_OUSTED;
            crew_stop(&self->crew, self->subjects[i]);
        } else if (!is_unanswered(answer)) {
            work->held_until_ms = asked_ms + self->settings->lease_ms;
        }
    }
}

/* Through a long outage, every job that succeeds adds one. */
static void mention_unrecorded(ledger *self) {
    if (self->unrecorded.unreported > 0 && clock_ms() >= self->remind_at_ms) {
        rescue_report(&self->unrecorded);
        self->remind_at_ms = clock_ms() + REMINDER_MS;
    }
}

void ledger_tend(ledger *self) {
    bool ended = take_reports(self);
    if (note_lost_crew(self) || ended) {
        static const uint64_t at_once = 0;
        settle(self, TASK_DONE, request_confirmation());
        settle(self, TASK_FAILED, request_release(&self->settings->cooldown_ms));
        settle(self, TASK_UNFINISHED, request_release(&at_once));
        mention_unrecorded(self);
        store_refresh(&self->asker.store);
    }
    if (self->busy > 0 && clock_ms() >= self->renew_at_ms) {
        renew(self);
    }
}

bool ledger_wait(const ledger *self, int fd) {
    struct pollfd events[] = {{.fd = fd, .events = POLLIN},
                              {.fd = self->crew.reports, .events = POLLIN}};
    poll(events, 2, clock_wait_until(self->busy > 0 ? self->renew_at_ms : UINT64_MAX));
    return events[0].revents != 0;
}

static bool has_task_for(const ledger *self, const task *wanted, seen_item key) {
    bool by_infohash = self->asker.store.info.type == SEEN_TYPE_INFOHASH;
    for (size_t slot = 0; slot < self->settings->jobs; slot++) {
        const task *work = &self->tasks[slot];
        if (work->state != TASK_FREE &&
            (by_infohash ? memcmp(work->infohash, wanted->infohash, INFOHASH_SIZE) == 0
                         : work->key_size == key.size &&
                               memcmp(key_of(work).data, key.data, key.size) == 0)) {
            return true;
        }
    }
    return false;
}

/* The store calls a lease ours both for a repeat of a running line and after a lost reply, so it is
 * the tasks that tell whether to start. False for such a repeat. */
static bool start_task(ledger *self, const char *line, size_t size, seen_item key,
                       uint64_t asked_ms) {
    task work = {.state = TASK_RUNNING,
                 .line_size = size,
                 .key_size = key.size,
                 .held_until_ms = asked_ms + self->settings->lease_ms};
    if (self->asker.store.info.type == SEEN_TYPE_INFOHASH) {
        (void)seen_parse_infohash(key.data, key.size, work.infohash);
    }
    if (has_task_for(self, &work, key)) {
        return false;
    }
    work.text = malloc(size + key.size);
    if (work.text == NULL) {
        give_up(self, "start a job", ENOMEM);
        ledger_set_aside(self, line, size);
        return true;
    }
    memcpy(mempcpy(work.text, line, size), key.data, key.size);
    size_t slot = 0;
    while (self->tasks[slot].state != TASK_FREE) {
        slot++;
    }
    if (self->busy++ == 0) {
        schedule_renewal(self, asked_ms);
    }
    free(self->tasks[slot].text);
    self->tasks[slot] = work;
    crew_start(&self->crew, slot, without_line_end(line, size));
    return true;
}

size_t ledger_claim(ledger *self, const batch *lines, size_t count) {
    for (size_t i = 0; i < count; i++) {
        self->request.keys[i] = lines->keys[self->subjects[i]];
    }
    self->request.count = count;
    uint64_t asked_ms = clock_ms();
    ask(self, request_claim(&self->settings->lease_ms), &self->request);
    size_t seen = 0;
    for (size_t i = 0; i < count; i++) {
        row line = lines->rows[self->subjects[i]];
        const seen_item *key = &lines->keys[self->subjects[i]];
        seen_answer answer = self->request.answers[i];
        bool ours = answer == SEEN_NEW || answer == SEEN_YOURS;
        if (is_unanswered(answer)) {
            ledger_set_aside(self, lines->text + line.offset, line.size);
        } else if (!ours ||
                   !start_task(self, lines->text + line.offset, line.size, *key, asked_ms)) {
            refusals_note(&self->refused, key);
            self->counts.skipped++;
            seen += answer == SEEN_OLD;
        }
    }
    return seen;
}

void ledger_stop_all(ledger *self) {
    for (size_t slot = 0; slot < self->settings->jobs; slot++) {
        if (is_running(&self->tasks[slot])) {
            crew_stop(&self->crew, slot);
        }
    }
    while (self->busy > 0) {
        ledger_wait(self, -1);
        ledger_tend(self);
    }
}

void ledger_write_off(ledger *self) {
    take_reports(self);
    for (size_t slot = 0; slot < self->settings->jobs; slot++) {
        if (self->tasks[slot].state != TASK_FREE) {
            close_task(self, &self->tasks[slot], false);
        }
    }
}
