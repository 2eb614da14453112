/* Checks the answers of a run, item by item. "New" must not follow an acknowledged add or give a
 * second winner, unless a clear or a rollback came between. "Old" needs some call that may have
 * written the item. */
#include "judge.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "scheduler.h"

enum {
    MAX_OUTCOMES = 256,
    MAX_LOSSES = 64,
    MAX_TALLIES = 32
};

typedef struct item_history {
    size_t count;
    outcome outcomes[MAX_OUTCOMES];
} item_history;

typedef struct losses {
    size_t count;
    span spans[MAX_LOSSES];
} losses;

static item_history histories[ITEMS];
static handle_state handles[HANDLES];
static losses clears, rollbacks;
static char first_violation[600];
static struct {
    const char *name;
    uint64_t count;
} tallies[MAX_TALLIES];

static const outcome *end_of(const item_history *history) {
    return history->outcomes + history->count;
}

void tally(const char *name) {
    size_t i = 0;
    while (tallies[i].name != NULL && tallies[i].name != name) {
        i++;
    }
    tallies[i].name = name;
    tallies[i].count++;
}

void print_tallies(void) {
    for (size_t i = 0; tallies[i].name != NULL; i++) {
        printf("%s\t%" PRIu64 "\n", tallies[i].name, tallies[i].count);
    }
}

void violation(const char *format, ...) {
    if (first_violation[0] == '\0') {
        va_list arguments;
        va_start(arguments, format);
        (void)vsnprintf(first_violation, sizeof first_violation, format, arguments);
        va_end(arguments);
        trace("VIOLATION: %s", first_violation);
    }
}

void judge_reset(void) {
    for (size_t item = 0; item < ITEMS; item++) {
        histories[item].count = 0;
    }
    memset(handles, 0, sizeof handles);
    clears.count = rollbacks.count = 0;
    first_violation[0] = '\0';
}

void record_outcome(size_t item, outcome told) {
    if (histories[item].count == MAX_OUTCOMES) {
        abort();
    }
    histories[item].outcomes[histories[item].count++] = told;
}

void record_handle(int handle, handle_state last) {
    handles[handle] = last;
}

span *record_clear(void) {
    clears.spans[clears.count] = (span){moment(), NEVER};
    return &clears.spans[clears.count++];
}

void record_rollback(span lost) {
    rollbacks.spans[rollbacks.count++] = lost;
}

static bool overlap(span a, span b) {
    return a.start <= b.end && b.start <= a.end;
}

static bool overlaps_any(const losses *all, span time) {
    for (size_t i = 0; i < all->count; i++) {
        if (overlap(all->spans[i], time)) {
            return true;
        }
    }
    return false;
}

bool overlaps_loss(span call) {
    return overlaps_any(&clears, call) || overlaps_any(&rollbacks, (span){0, call.end});
}

static bool is_win(const outcome *result) {
    return result->verb == ADD && result->answer == SEEN_NEW;
}

/* Whether a rollback hit this add before it ended. Another worker may then have put back the add's
 * items, though the add never read its record. */
static bool is_cut_short(const outcome *result) {
    for (size_t i = 0; i < rollbacks.count; i++) {
        if (result->verb == ADD && overlap(rollbacks.spans[i], result->call) &&
            (result->call.end > rollbacks.spans[i].end || result->answer == SEEN_UNKNOWN)) {
            return true;
        }
    }
    return false;
}

/* Whether the call may have set the item's bits. */
static bool may_write(const outcome *result) {
    return is_win(result) || result->answer == SEEN_UNKNOWN || result->verb == MERGE ||
           is_cut_short(result);
}

/* When the result may have taken effect. A win that settles a lost reply began with the call whose
 * reply was lost. */
static span time_of(const item_history *history, const outcome *result) {
    span time = result->call;
    for (const outcome *lost = history->outcomes; lost < end_of(history); lost++) {
        if (is_win(result) && lost->handle == result->handle && lost->answer == SEEN_UNKNOWN &&
            lost->call.start < time.start) {
            time.start = lost->call.start;
        }
    }
    return time;
}

/* Whether the store may have lost what was written at `first` before `second` was over. */
static bool loss_between(span first, span second) {
    for (size_t i = 0; i < rollbacks.count; i++) {
        if (overlap(rollbacks.spans[i], first) && rollbacks.spans[i].end < second.end) {
            return true;
        }
    }
    return first.start < second.end && overlaps_any(&clears, (span){first.start, second.end});
}

/* Whether the item's bits may have come by a merge, or been put back after a rollback. Such bits
 * bypass the log, and reach the mirrors one by one. */
static bool may_bypass_log(const item_history *history) {
    for (const outcome *result = history->outcomes; result < end_of(history); result++) {
        if (result->verb == MERGE ||
            (may_write(result) && overlaps_any(&rollbacks, time_of(history, result))) ||
            (result->answer == SEEN_UNKNOWN &&
             overlaps_any(&rollbacks, (span){result->call.start, NEVER}))) {
            return true;
        }
    }
    return false;
}

/* Whether the result promises that every later call finds the item. */
static bool is_acknowledged(const item_history *history, const outcome *result) {
    return is_win(result) ||
           (result->answer == SEEN_OLD &&
            (result->verb == MERGE || (result->verb == ADD && !may_bypass_log(history))));
}

/* Checks an answer of SEEN_NEW against the other results for the item. */
static void check_new(size_t item, const item_history *history, const outcome *result) {
    span time = time_of(history, result);
    for (const outcome *other = history->outcomes; other < end_of(history); other++) {
        span before = time_of(history, other);
        if (other != result && is_win(result) && is_win(other) && !loss_between(before, time) &&
            !loss_between(time, before)) {
            violation("two winners: item %zu", item);
        }
        if (before.end >= time.start || !is_acknowledged(history, other)) {
            continue;
        }
        if (!loss_between(before, time)) {
            violation("forgotten: item %zu", item);
        }
        /* A second rollback may come while the surviving mirror is loading again, and has nothing
         * to put back. */
        if (result->verb == AUDIT && is_win(other) && handles[other->handle].survived &&
            rollbacks.count == 1 && !overlaps_any(&clears, (span){before.start, NEVER}) &&
            !overlaps_any(&clears, (span){rollbacks.spans[0].start, NEVER})) {
            violation("not put back: item %zu", item);
        }
    }
}

/* Whether a clear surely removed what `write` wrote before `read` began. That is not sure once a
 * rollback has undone a clear, since it also lowers the mark by which a surviving mirror would
 * learn of the next clear. */
static bool is_cleared(const outcome *write, const outcome *read) {
    for (const span *clear = clears.spans; clear < clears.spans + clears.count; clear++) {
        if (overlaps_any(&rollbacks, *clear)) {
            return false;
        }
        if (write->call.end < clear->start && clear->end < read->call.start) {
            return true;
        }
    }
    return false;
}

/* Checks that some call may have written an item that was answered SEEN_OLD, and that no clear
 * removed it since. At the audit, the item must also have a winner or a reason for having none. */
static void check_old(size_t item, const item_history *history, const outcome *result) {
    bool written = false;
    bool kept = false;
    bool accounted = false;
    for (const outcome *write = history->outcomes; write < end_of(history); write++) {
        if (may_write(write) && write->call.start < result->call.end) {
            const handle_state *writer = &handles[write->handle];
            written = true;
            kept |= !is_cleared(write, result);
            accounted |= is_win(write) || write->verb == MERGE || is_cut_short(write) ||
                         !writer->survived || !writer->settles ||
                         overlaps_any(&clears, (span){write->call.start, NEVER});
        }
    }
    if (!written) {
        violation("no winner and no report: item %zu", item);
    } else if (!kept) {
        violation("back after a clear: item %zu", item);
    } else if (result->verb == AUDIT && !accounted) {
        violation("never settled: item %zu", item);
    }
}

const char *verdict(void) {
    for (size_t item = 0; item < ITEMS; item++) {
        const item_history *history = &histories[item];
        for (const outcome *result = history->outcomes; result < end_of(history); result++) {
            if (result->answer == SEEN_NEW) {
                check_new(item, history, result);
            } else if (result->answer == SEEN_OLD && result->verb != MERGE) {
                check_old(item, history, result);
            }
        }
    }
    for (int handle = 0; handle < HANDLES; handle++) {
        if (handles[handle].rollbacks > 0 && rollbacks.count == 0) {
            violation("false rollback: handle %d", handle);
        }
    }
    return first_violation[0] != '\0' ? first_violation : NULL;
}
