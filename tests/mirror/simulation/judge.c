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

typedef struct story {
    size_t count;
    outcome outcomes[MAX_OUTCOMES];
} story;

typedef struct losses {
    size_t count;
    span spans[MAX_LOSSES];
} losses;

static story stories[ITEMS];
static standing handles[HANDLES];
static losses clears, rollbacks;
static char first_breach[600];
static struct {
    const char *name;
    uint64_t count;
} tallies[MAX_TALLIES];

static const outcome *end_of(const story *told) {
    return told->outcomes + told->count;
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

void breach(const char *format, ...) {
    if (first_breach[0] == '\0') {
        va_list arguments;
        va_start(arguments, format);
        (void)vsnprintf(first_breach, sizeof first_breach, format, arguments);
        va_end(arguments);
        trace("BREACH: %s", first_breach);
    }
}

void judge_reset(void) {
    for (size_t item = 0; item < ITEMS; item++) {
        stories[item].count = 0;
    }
    memset(handles, 0, sizeof handles);
    clears.count = rollbacks.count = 0;
    first_breach[0] = '\0';
}

void note_outcome(size_t item, outcome told) {
    if (stories[item].count == MAX_OUTCOMES) {
        abort();
    }
    stories[item].outcomes[stories[item].count++] = told;
}

void note_handle(int handle, standing last) {
    handles[handle] = last;
}

span *note_clear(void) {
    clears.spans[clears.count] = (span){moment(), NEVER};
    return &clears.spans[clears.count++];
}

void note_rollback(span lost) {
    rollbacks.spans[rollbacks.count++] = lost;
}

static bool overlap(span a, span b) {
    return a.start <= b.end && b.start <= a.end;
}

static bool meets(const losses *all, span time) {
    for (size_t i = 0; i < all->count; i++) {
        if (overlap(all->spans[i], time)) {
            return true;
        }
    }
    return false;
}

bool meets_loss(span call) {
    return meets(&clears, call) || meets(&rollbacks, (span){0, call.end});
}

static bool is_win(const outcome *o) {
    return o->verb == ADD && o->answer == SEEN_NEW;
}

/* Another worker may put back an entry that its writer had yet to read when it was rolled back. */
static bool is_cut_short(const outcome *o) {
    for (size_t i = 0; i < rollbacks.count; i++) {
        if (o->verb == ADD && overlap(rollbacks.spans[i], o->call) &&
            (o->call.end > rollbacks.spans[i].end || o->answer == SEEN_UNKNOWN)) {
            return true;
        }
    }
    return false;
}

static bool may_write(const outcome *o) {
    return is_win(o) || o->answer == SEEN_UNKNOWN || o->verb == MERGE || is_cut_short(o);
}

/* A win that is told late began with the call whose reply was lost. */
static span time_of(const story *told, const outcome *o) {
    span time = o->call;
    for (const outcome *lost = told->outcomes; lost < end_of(told); lost++) {
        if (is_win(o) && lost->handle == o->handle && lost->answer == SEEN_UNKNOWN &&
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
    return first.start < second.end && meets(&clears, (span){first.start, second.end});
}

/* Bits that bypass the log, as those that are merged or put back do, reach mirrors one by one. */
static bool may_bypass_log(const story *told) {
    for (const outcome *o = told->outcomes; o < end_of(told); o++) {
        if (o->verb == MERGE || (may_write(o) && meets(&rollbacks, time_of(told, o))) ||
            (o->answer == SEEN_UNKNOWN && meets(&rollbacks, (span){o->call.start, NEVER}))) {
            return true;
        }
    }
    return false;
}

static bool is_acknowledged(const story *told, const outcome *o) {
    return is_win(o) || (o->answer == SEEN_OLD &&
                         (o->verb == MERGE || (o->verb == ADD && !may_bypass_log(told))));
}

static void check_new(size_t item, const story *told, const outcome *o) {
    span time = time_of(told, o);
    for (const outcome *other = told->outcomes; other < end_of(told); other++) {
        span before = time_of(told, other);
        if (other != o && is_win(o) && is_win(other) && !loss_between(before, time) &&
            !loss_between(time, before)) {
            breach("two winners: item %zu", item);
        }
        if (before.end >= time.start || !is_acknowledged(told, other)) {
            continue;
        }
        if (!loss_between(before, time)) {
            breach("forgotten: item %zu", item);
        }
        /* A second rollback may come while the survivor loads again, and has nothing. */
        if (o->verb == AUDIT && is_win(other) && handles[other->handle].survived &&
            rollbacks.count == 1 && !meets(&clears, (span){before.start, NEVER}) &&
            !meets(&clears, (span){rollbacks.spans[0].start, NEVER})) {
            breach("not put back: item %zu", item);
        }
    }
}

/* A rollback that undoes a clear also takes back the mark by which a survivor knows of the next. */
static bool is_cleared(const outcome *write, const outcome *read) {
    for (const span *clear = clears.spans; clear < clears.spans + clears.count; clear++) {
        if (meets(&rollbacks, *clear)) {
            return false;
        }
        if (write->call.end < clear->start && clear->end < read->call.start) {
            return true;
        }
    }
    return false;
}

static void check_old(size_t item, const story *told, const outcome *o) {
    bool written = false;
    bool kept = false;
    bool accounted = false;
    for (const outcome *write = told->outcomes; write < end_of(told); write++) {
        if (may_write(write) && write->call.start < o->call.end) {
            const standing *writer = &handles[write->handle];
            written = true;
            kept |= !is_cleared(write, o);
            accounted |= is_win(write) || write->verb == MERGE || is_cut_short(write) ||
                         !writer->survived || !writer->settles ||
                         meets(&clears, (span){write->call.start, NEVER});
        }
    }
    if (!written) {
        breach("no winner and no report: item %zu", item);
    } else if (!kept) {
        breach("back after a clear: item %zu", item);
    } else if (o->verb == AUDIT && !accounted) {
        breach("never settled: item %zu", item);
    }
}

const char *verdict(void) {
    for (size_t item = 0; item < ITEMS; item++) {
        const story *told = &stories[item];
        for (const outcome *o = told->outcomes; o < end_of(told); o++) {
            if (o->answer == SEEN_NEW) {
                check_new(item, told, o);
            } else if (o->answer == SEEN_OLD && o->verb != MERGE) {
                check_old(item, told, o);
            }
        }
    }
    for (int handle = 0; handle < HANDLES; handle++) {
        if (handles[handle].rollbacks > 0 && rollbacks.count == 0) {
            breach("false rollback: handle %d", handle);
        }
    }
    return first_breach[0] != '\0' ? first_breach : NULL;
}
