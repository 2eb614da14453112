/* An answer must have been true at some moment of its call, or for "seen" up to 100 ms before that.
 * Each win in the log must be told to its winner, once. After a rollback, a writer that survives
 * must make good what it knew. */
#include "judge.h"

#include <inttypes.h>

#include "core/bytes.h"
#include "core/schedule.h"
#include "scheduler.h"
#include "set/mirror/load.h"

handle handles[MAX_HANDLES];
int handle_count;

static const sn_root *filter;

static struct {
    bool has_rollback;
    bool sectors_went_back_alone; /* so sectors may be lost */
    bool has_met_loss;
    bool count_may_be_high;
    bool has_final_answers;
    seen_answer final_answers[ITEMS];
} run;

void judge_reset(const sn_root *root) {
    filter = root;
    handle_count = 0;
    memset(&run, 0, sizeof run);
}

static int number_of(const handle *self) {
    return self->client.handle;
}

static change *end_of(history *past) {
    return past->changes + past->count;
}

bool judge_status(const handle *self, seen_status status, const char *call) {
    if (status != SEEN_OK) {
        trace("handle %d: %s has failed: %s", number_of(self), call, seen_last_error());
    }
    if (self->client.is_dead) {
        return false;
    }
    if (status == SEEN_ERR_UNAVAILABLE && odds.stall != 0) {
        tally("calls that fail");
    } else if (status == SEEN_ERR_LOST && run.sectors_went_back_alone) {
        tally("calls that report a loss");
        run.has_met_loss = true;
    } else if (status == SEEN_ERR_FULL && filter->max_size != 0) {
        tally("calls that find the filter full");
    } else if (status != SEEN_OK) {
        violation("%s has failed: %s", call, seen_last_error());
    }
    return status == SEEN_OK;
}

/* ---- Answers ---- */

/* If only the log was rolled back, a sector may still have what a lost record did to this item. */
static bool is_uncertain(size_t item) {
    history *past = &histories[item];
    for (const change *each = past->changes; each < end_of(past); each++) {
        if (each->lost_at != 0 && sectors_may_be_ahead) {
            return true;
        }
    }
    return false;
}

/* Whether the item was present, or else absent, at some moment of the span. A worker's clock may
 * be behind by as much as a window tolerates. */
static bool was_ever(bool present, size_t item, span time) {
    history *past = &histories[item];
    uint64_t expires = 0;
    uint64_t from = time.start;
    for (const change *next = past->changes;; next++) {
        uint64_t until = next < end_of(past) ? sn_min(next->at, time.end) : time.end;
        if (until >= from &&
            (present ? expires > unix_time_at(time.start) - sn_skew_tolerance(filter)
                     : expires <= unix_time_at(time.end))) {
            return true;
        }
        if (until == time.end) {
            return false;
        }
        expires = next->expires;
    }
}

static span with_staleness(span call) {
    return (span){call.start - (SN_STALENESS_MS + 1) * MILLISECOND, call.end};
}

/* The moment when a change was rolled back, or was undone by a removal that still stands. */
static uint64_t undone_at(history *past, const change *what) {
    uint64_t when = what->lost_at != 0 ? what->lost_at : NEVER;
    for (const change *later = what + 1; later < end_of(past); later++) {
        when = is_removal(later) && later->lost_at == 0 ? sn_min(when, later->at) : when;
    }
    return when;
}

/* Gives the handle's first win during the call, or else its last win before the call. */
static change *win_to_tell(const handle *self, history *past, span call) {
    change *found = NULL;
    for (change *each = past->changes; each < end_of(past); each++) {
        if (each->is_win && each->handle == number_of(self) && each->told_until == 0 &&
            undone_at(past, each) > with_staleness(call).start) {
            found = found != NULL && found->at > call.start && found->lost_at == 0 ? found : each;
        }
    }
    return found;
}

static void judge_win(handle *self, size_t item, span call) {
    change *win = win_to_tell(self, &histories[item], call);
    if (win == NULL) {
        violation("handle %d is told of a win that it does not have: item %zu", number_of(self),
                  item);
        return;
    }
    win->told_from = call.start;
    win->told_until = call.end;
    if (win->at < call.start) {
        tally(filter->window_ms != 0 ? "wins told late, with a window" : "wins told late");
    } else if (!self->was_unknown[item] && !was_ever(false, item, with_staleness(call))) {
        violation("handle %d wins an item that is present: item %zu", number_of(self), item);
    }
}

static bool settles(const handle *self) {
    return sn_mirror_of(self->set)->lost_outcomes == 0;
}

/* The handle has been told that an add's item is seen. If it is the winner itself, another of its
 * calls must be told so. That holds for a win that was rolled back and put back too. */
static void note_denial(const handle *self, history *past, span call) {
    for (const change *each = past->changes; each < end_of(past); each++) {
        if ((is_removal(each) || each->cause == BY_ROLLBACK) &&
            each->at > with_staleness(call).start) {
            return; /* the answer may be from before that */
        }
    }
    bool was_put_back = false;
    for (change *each = end_of(past); each-- > past->changes;) {
        was_put_back |= each->cause == BY_PUTTING_BACK;
        if ((is_removal(each) || each->is_win || each->cause == BY_MERGE) &&
            (each->lost_at == 0 || was_put_back)) {
            each->was_denied |= each->is_win && each->handle == number_of(self) && settles(self) &&
                                each->expires > unix_time_at(moment());
            return;
        }
    }
}

void judge_answer(handle *self, seen_verb verb, size_t item, seen_answer answer, span call) {
    self->was_unknown[item] |= answer == SEEN_UNKNOWN && verb == SEEN_VERB_ADD;
    if (is_uncertain(item)) {
        if (answer == SEEN_OLD && !was_ever(true, item, (span){1000 * MILLISECOND, call.end})) {
            violation("an item is seen that no one has added: item %zu", item);
        }
    } else if (answer == SEEN_OLD) {
        if (!was_ever(true, item, with_staleness(call))) {
            violation("handle %d has seen an item that is absent: item %zu", number_of(self), item);
        }
        if (verb == SEEN_VERB_ADD) {
            note_denial(self, &histories[item], call);
        }
    } else if (answer == SEEN_NEW && verb == SEEN_VERB_ADD) {
        judge_win(self, item, call);
    } else if (answer == SEEN_NEW && !was_ever(false, item, call)) {
        violation("handle %d has not seen an item that is present: item %zu", number_of(self),
                  item);
    }
}

/* No mirror may still answer from before the change, once the call has returned. */
void judge_effect(const handle *self, cause why, size_t item, span call) {
    span early = {call.start, call.end - SN_STALENESS_MS * MILLISECOND};
    history *past = &histories[item];
    bool is_done = why == BY_MERGE && (is_uncertain(item) || was_ever(true, item, early));
    for (const change *each = past->changes; each < end_of(past); each++) {
        is_done |= each->cause == why && each->handle == number_of(self) &&
                   each->at > early.start && each->at < early.end;
    }
    /* A merge leaves out a table that has expired meanwhile. */
    if (!is_done && (why != BY_MERGE || filter->window_ms == 0)) {
        violation("a call of handle %d has returned before it took effect: item %zu",
                  number_of(self), item);
    }
}

/* ---- Rollbacks ---- */

static bool has_item(const sn_contents *contents, size_t item) {
    bool found;
    sn_contents_find(contents, 0, &(uint64_t){key_of(item)}, 1, &found);
    return found;
}

/* Notes the last change to each item that the mirror has applied. */
static void note_duties(handle *self, const sn_mirror *mirror) {
    for (size_t item = 0; item < ITEMS; item++) {
        history *past = &histories[item];
        const change *last = NULL;
        for (const change *each = past->changes; each < end_of(past); each++) {
            if (each->lost_at == 0 && each->entry <= mirror->state.at.entry &&
                each->cause < BY_EXPIRY) {
                last = each;
            }
        }
        if (last == NULL || is_uncertain(item)) {
            continue;
        }
        if (has_item(mirror->contents, item) && !is_removal(last)) {
            self->must_put_back[item] = last;
        } else if (is_removal(last) && last->cause != BY_CLEAR &&
                   last->entry > mirror->contents->start.entry) {
            self->must_forget[item] = last;
        }
    }
}

void judge_rollback(unsigned mask, uint64_t kept_entries) {
    bool takes_log = mask & 1;
    for (uint32_t sector = 0; sector < SN_SECTORS; sector++) {
        bool takes_sector = mask >> master_of(sector) & 1;
        run.sectors_went_back_alone |= takes_sector && !takes_log;
        sectors_may_be_ahead |= takes_log && !takes_sector;
    }
    run.has_rollback = true;
    for (handle *each = handles; takes_log && each < handles + handle_count; each++) {
        const sn_mirror *mirror = each->set != NULL ? sn_mirror_of(each->set) : NULL;
        if (mirror != NULL && mirror->is_writable && mirror->stage == SN_MIRRORING &&
            mirror->state.at.entry > kept_entries && is_in_log(&mirror->state)) {
            each->must_count_rollback = each->is_healing = true;
            note_duties(each, mirror);
        }
    }
}

/* Whether there has been a removal, or else an add or a merge, after the moment `since`. */
static bool has_been(bool removed, size_t item, uint64_t since) {
    history *past = &histories[item];
    for (const change *each = past->changes; each < end_of(past); each++) {
        if (each->at > since && (removed ? is_removal(each) : each->cause <= BY_MERGE)) {
            return true;
        }
    }
    return false;
}

static void check_duties(const handle *self, size_t item, bool is_present) {
    const change *had = self->must_put_back[item];
    const change *forgot = self->must_forget[item];
    if (had != NULL && !is_present && !has_been(true, item, had->at) &&
        had->expires > unix_time_at(moment())) {
        violation("handle %d has not put back item %zu", number_of(self), item);
    }
    if (forgot != NULL && is_present && !has_been(false, item, forgot->at)) {
        violation("handle %d has not forgotten again item %zu", number_of(self), item);
    }
}

/* The handle may yet be killed, and its items may expire, so it is judged as soon as it has healed.
 */
static void judge_healing(handle *self, const sn_mirror *mirror) {
    self->is_healing = false;
    if (self->must_count_rollback && mirror->rollbacks == 0) {
        violation("handle %d has not counted a rollback", number_of(self));
    }
    for (size_t item = 0; item < ITEMS && !self->is_excused; item++) {
        const history *past = &histories[item];
        if (past->count > 0 && !is_uncertain(item)) {
            check_duties(self, item, past->changes[past->count - 1].expires != 0);
        }
    }
}

static bool knows_removal(const sn_contents *contents, uint64_t tag) {
    bool knows = tag == 0 || tag == contents->removal_before.tag;
    for (size_t i = 0; i < contents->removal_count; i++) {
        knows |= contents->removals[i].removal.tag == tag;
    }
    return knows;
}

/* A mirror rightly does not heal if the log's start has passed a removal that it has not read. Nor
 * need it if the log has a removal from before all that it remembers, since that may be new. */
static bool is_in_the_dark(const sn_contents *former, const sn_contents *contents) {
    bool is_dark = !knows_removal(former, contents->removal_before.tag);
    for (size_t i = 0; i < contents->removal_count; i++) {
        sn_removal removal = contents->removals[i].removal;
        is_dark |=
            removal.entry <= former->removal_before.entry && !knows_removal(former, removal.tag);
    }
    return is_dark;
}

/* A mirror cannot tell that there was a rollback if the log's start has passed its position. */
void judge_watch(void) {
    for (handle *each = handles; run.has_rollback && each < handles + handle_count; each++) {
        const sn_mirror *mirror = each->set != NULL ? sn_mirror_of(each->set) : NULL;
        if (mirror == NULL || mirror->contents == NULL) {
            continue;
        }
        each->must_count_rollback &= mirror->stage != SN_SUSPECT;
        for (const sn_former *former = mirror->formers; former != NULL; former = former->next) {
            each->is_excused |= is_in_the_dark(former->contents, mirror->contents);
        }
        if (each->is_healing && sn_is_current(mirror) && is_in_log(&mirror->state) &&
            mirror->read_at != 0) {
            judge_healing(each, mirror);
        }
    }
}

/* ---- The end ---- */

void judge_closing(const handle *self) {
    const sn_mirror *mirror = sn_mirror_of(self->set);
    run.count_may_be_high |=
        self->client.is_dead || odds.outage != 0 || odds.disconnect != 0 || mirror->gaps > 0;
    if (mirror->rollbacks > 0 && !run.has_rollback) {
        violation("handle %d has counted a rollback, and there was none", number_of(self));
    }
    if (!settles(self) && !run.has_rollback && mirror->gaps == 0) {
        violation("handle %d has no cause not to settle", number_of(self));
    }
}

void judge_survivor(const handle *self) {
    const sn_mirror *mirror = sn_mirror_of(self->set);
    if (run.has_met_loss && mirror->is_writable && sn_is_current(mirror) && sn_is_loaded(mirror)) {
        violation("handle %d has not restored a sector that it has", number_of(self));
    }
    for (size_t item = 0; item < ITEMS && !run.has_met_loss && !self->is_excused; item++) {
        check_duties(self, item, run.final_answers[item] == SEEN_OLD);
    }
}

void judge_recovery(void) {
    run.has_met_loss = false;
}

void judge_agreement(const seen_answer answers[ITEMS]) {
    for (size_t item = 0; run.has_final_answers && item < ITEMS; item++) {
        if (answers[item] == run.final_answers[item] || filter->window_ms != 0) {
            continue;
        }
        if (is_uncertain(item)) { /* mirrors are not always told of a stray version */
            tally("disagreements that a stray version has left");
        } else {
            violation("two mirrors disagree in the end: item %zu", item);
        }
    }
    memcpy(run.final_answers, answers, sizeof run.final_answers);
    run.has_final_answers = true;
}

/* A call that was told of an earlier win of its handle may really have been told of this win. */
static bool may_have_been_told(const history *past, const change *win) {
    bool may = false;
    for (const change *earlier = past->changes; earlier < win; earlier++) {
        may |= earlier->handle == win->handle && earlier->told_until > win->at;
    }
    return may;
}

static void judge_wins(size_t item) {
    history *past = &histories[item];
    const change *told = NULL; /* the last win that was told, unless it has been undone */
    for (const change *each = past->changes; each < end_of(past); each++) {
        if (is_removal(each) || each->cause == BY_ROLLBACK) {
            told = NULL;
        }
        if (!each->is_win) {
            continue;
        }
        const handle *winner = &handles[each->handle];
        if (each->told_until != 0) {
            if (told != NULL &&
                (filter->window_ms == 0 || each->told_until / MILLISECOND <
                                               told->told_from / MILLISECOND + filter->window_ms)) {
                violation("two winners: item %zu", item);
            }
            told = each;
        } else if (!winner->client.is_dead && !may_have_been_told(past, each) &&
                   (each->was_denied || (!winner->was_unknown[item] && each->lost_at == 0))) {
            violation("handle %d is never told of its win: item %zu", each->handle, item);
        }
    }
}

/* An item must not be put back while the log has a removal of it that is later than its last add.
 */
static void judge_put_backs(size_t item) {
    history *past = &histories[item];
    for (const change *put = past->changes; put < end_of(past); put++) {
        for (const change *before = put; put->cause == BY_PUTTING_BACK &&
                                         before-- > past->changes && before->cause > BY_MERGE;) {
            if (is_removal(before) && (before->lost_at == 0 || before->lost_at > put->at)) {
                violation("handle %d has put back a removed item: item %zu", put->handle, item);
            }
        }
    }
}

void judge_remains(uint64_t log_length) {
    for (size_t item = 0; item < ITEMS; item++) {
        judge_put_backs(item);
        if (!is_uncertain(item)) {
            judge_wins(item);
        }
    }
    for (size_t table = 0; table < true_state.tables.count && !sectors_may_be_ahead; table++) {
        uint64_t counted = true_state.tables.each[table].items;
        if (counted < true_count(table) ||
            (counted > true_count(table) && !run.count_may_be_high && !run.has_rollback)) {
            violation("a table of %" PRIu64 " items has a count of %" PRIu64, true_count(table),
                      counted);
        }
    }
    /* After a burst, the log may keep two lengths more than it needs. If the filter is full, the
     * last writer has logged nothing, and so takes no turns. */
    if (!run.has_met_loss && filter->max_size == 0 && server_log_bytes() > 4 * log_length) {
        violation("the log has not been trimmed: it has %" PRIu64 " bytes", server_log_bytes());
    }
}
