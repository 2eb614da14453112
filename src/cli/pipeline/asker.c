#include "pipeline/asker.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/signals.h"
#include "input/keys/hashes.h"
#include "pipeline/mirror.h"

enum {
    GRACE_MS = 1000,
    LINES_PER_MS_OF_GRACE = 500, /* a large batch is worth finishing: else all of it is in doubt */
    RETRY_LINES = 1 << 20,       /* bounds the copy of keys that a retry needs */
    IN_DOUBT = 31                /* an answer of our own: unknown, and asking again cannot help */
};

/* Room to gather the unanswered lines of a batch. */
typedef struct retry {
    row *rows;
    seen_item *keys;
    seen_answer *answers;
    size_t capacity;
} retry;

static bool may_guess(const asker *self, seen_status status) {
    return status == SEEN_ERR_UNAVAILABLE && self->target.settings->on_error != SEEN_SKIPPED &&
           signals_stop() == 0;
}

static exit_status report_open(asker *self, seen_status status) {
    exit_status result = cli_filter_report_open(&self->target, status);
    if (result == EXIT_DONE && cli_filter_announce_fallback(&self->target) != SEEN_OK) {
        say("cannot measure the fallback's error rate: %s", seen_last_error());
    }
    return result;
}

exit_status asker_start(asker *self) {
    self->target.asks_items = self->action == NULL || !self->action->never_looks;
    seen_status status = cli_filter_open(&self->target);
    if (may_guess(self, status)) {
        guesser_note_outage(&self->guesser, &self->target, 0);
        return EXIT_DONE;
    }
    return report_open(self, status);
}

static seen_status call(asker *self, const batch *lines) {
    signals_enter_call(self->abandon, self->context,
                       GRACE_MS + self->more_grace_ms + lines->count / LINES_PER_MS_OF_GRACE);
    seen_status status = self->action->ask(self->action->context, self->target.filter, lines);
    signals_leave_call();
    return status;
}

/* Opens a filter that was unavailable at start-up. */
static seen_status open_late(asker *self) {
    signals_enter_call(self->abandon, self->context, GRACE_MS);
    seen_status status = cli_filter_try_open(&self->target);
    signals_leave_call();
    if (status == SEEN_OK) {
        report_open(self, status);
    }
    return status;
}

/* The reader did not know the type. An empty key is refused. */
static void spoil_hidden_faults(batch *lines) {
    for (size_t i = 0; i < lines->count; i++) {
        lines->keys[i].size = hidden_fault(lines->keys[i]) != NULL ? 0 : lines->keys[i].size;
    }
}

/* For the bad lines that the library did not get to see. */
static void find_invalid_infohashes(batch *lines) {
    for (size_t i = 0; i < lines->count; i++) {
        if (lines->answers[i] == SEEN_SKIPPED && !is_infohash(lines->keys[i])) {
            lines->answers[i] = SEEN_INVALID;
        }
    }
}

static seen_status ask_first(asker *self, batch *lines) {
    seen_status status = SEEN_OK;
    if (self->target.filter == NULL) {
        status = open_late(self);
        if (self->target.info.type == SEEN_TYPE_INFOHASH) {
            spoil_hidden_faults(lines);
        }
    }
    if (status == SEEN_OK && !self->loaded && !self->action->never_looks) {
        signals_enter_call(self->abandon, self->context, GRACE_MS);
        status = mirror_load(&self->target);
        signals_leave_call();
        self->loaded = status == SEEN_OK;
    }
    if (status != SEEN_OK) {
        memset(lines->answers, SEEN_SKIPPED, lines->count);
        return status;
    }
    return call(self, lines);
}

/* After a lost reply, "old" may be our own add, and "held" our own claim. That matters only if new
 * lines are printed. */
static seen_answer combine(const asker *self, seen_answer before, seen_answer now) {
    const line_action *action = self->action;
    bool settled = (self->target.info.flags & SEEN_INFO_SETTLES) != 0;
    bool may_be_ours =
        action->leases ? now == SEEN_YOURS || now == SEEN_BUSY : now == SEEN_OLD && !settled;
    if (before == SEEN_UNKNOWN && may_be_ours && action_prints_once(action)) {
        return IN_DOUBT;
    }
    return now == SEEN_SKIPPED ? before : now;
}

/* Asks about as many unanswered lines from `*next` on as `room` holds, and steps past them. */
static seen_status ask_slice(asker *self, batch *lines, const retry *room, size_t *next) {
    size_t first = *next;
    size_t count = 0;
    for (; *next < lines->count && count < room->capacity; ++*next) {
        if (is_unanswered(lines->answers[*next])) {
            room->rows[count] = lines->rows != NULL ? lines->rows[*next] : (row){0};
            room->keys[count++] = lines->keys[*next];
        }
    }
    batch slice = {.text = lines->text,
                   .rows = room->rows,
                   .keys = room->keys,
                   .answers = room->answers,
                   .count = count};
    seen_status status = count > 0 ? call(self, &slice) : SEEN_OK;
    cli_filter_refresh(&self->target);
    for (size_t i = first, asked = 0; asked < count; i++) {
        if (is_unanswered(lines->answers[i])) {
            lines->answers[i] = combine(self, lines->answers[i], room->answers[asked++]);
        }
    }
    return status;
}

/* Asks about the unanswered lines, and does so again while the outage lasts if `persists`. */
static seen_status ask_again(asker *self, batch *lines, bool persists) {
    cli_filter *target = &self->target;
    /* With a backlog this is done often, and the first slice shows that the master is still down.
     */
    size_t most = self->action->queues || !persists ? SMALL_BATCH_LINES : RETRY_LINES;
    retry room = {.capacity = MIN(lines->count + 1, most)};
    room.rows = malloc(room.capacity * sizeof *room.rows);
    room.keys = malloc(room.capacity * sizeof *room.keys);
    room.answers = malloc(room.capacity);
    bool again = room.rows != NULL && room.keys != NULL && room.answers != NULL;
    if (!again) {
        say("out of memory, so cannot wait after all");
    }
    seen_status status = SEEN_ERR_MEMORY;
    while (again) {
        status = SEEN_OK;
        for (size_t next = 0; next < lines->count && status == SEEN_OK;) {
            status = ask_slice(self, lines, &room, &next);
        }
        again = persists && outage_should_retry(&target->outage, target->settings, status);
    }
    free(room.rows);
    free(room.keys);
    free(room.answers);
    for (size_t i = 0; i < lines->count; i++) {
        lines->answers[i] = lines->answers[i] == IN_DOUBT ? SEEN_UNKNOWN : lines->answers[i];
    }
    return status;
}

static void report_failure(asker *self, seen_status status) {
    say_failure(status);
    if (status == SEEN_ERR_LOST) {
        mirror_save(&self->target);
    }
}

bool asker_try(asker *self, batch *lines) {
    seen_status status = ask_first(self, lines);
    self->faltered = self->faltered || status != SEEN_OK;
    if (status != SEEN_OK &&
        !outage_can_wait(&self->target.outage, self->target.settings, status)) {
        report_failure(self, status);
        return false;
    }
    return true;
}

bool asker_retry(asker *self, batch *lines, bool until_answered) {
    seen_status status = ask_again(self, lines, until_answered);
    bool waits =
        !until_answered && outage_can_wait(&self->target.outage, self->target.settings, status);
    if (status != SEEN_OK && !waits) {
        report_failure(self, status);
        return false;
    }
    return true;
}

void asker_try_quietly(asker *self, batch *lines) {
    (void)ask_first(self, lines);
}

void asker_review(asker *self) {
    if (!self->faltered) {
        outage_end(&self->target.outage);
    }
    self->faltered = false;
}

/* A batch may succeed only because it has no line for the master that is down. If that ended the
 * outage, the next such line would be waited for all over again. */
static bool is_still_partly_down(asker *self) {
    if (!self->guesser.active || self->target.place_info.masters <= 1) {
        return false;
    }
    if (clock_ms() < self->ping_at_ms) {
        return true;
    }
    self->ping_at_ms = clock_ms() + RECHECK_MS;
    signals_enter_call(self->abandon, self->context, GRACE_MS);
    seen_status status = seen_ping(self->target.place);
    signals_leave_call();
    return status == SEEN_ERR_UNAVAILABLE;
}

/* Returns false, having said why, for a failure that no guess may cover. */
static bool ask_store(asker *self, batch *lines) {
    uint64_t began_ms = clock_ms();
    seen_status status = ask_first(self, lines);
    if (status == SEEN_OK && is_still_partly_down(self)) {
        return true;
    }
    if (outage_should_retry(&self->target.outage, self->target.settings, status)) {
        status = ask_again(self, lines, true);
    }
    if (status == SEEN_OK) {
        self->guesser.active = false;
    } else if (may_guess(self, status)) {
        guesser_note_outage(&self->guesser, &self->target, clock_ms() - began_ms);
    } else {
        report_failure(self, status);
        return false;
    }
    return true;
}

bool asker_ask(asker *self, batch *lines) {
    bool carry_on = true;
    if (guesser_store_is_down(&self->guesser)) {
        memset(lines->answers, SEEN_SKIPPED, lines->count);
    } else {
        carry_on = ask_store(self, lines);
    }
    if ((!carry_on || self->guesser.active) && self->target.info.type == SEEN_TYPE_INFOHASH) {
        find_invalid_infohashes(lines);
    }
    seen_answer guess = self->target.settings->on_error;
    if (carry_on && guess != SEEN_SKIPPED && !self->action->never_guessed) {
        guesser_fill_in(&self->guesser, guess, lines);
    }
    return carry_on;
}
