/* No entry is handed out within its lease, before its back-off, or past its attempts, unless a
 * fault may have undone the task before. A take whose reply is lost makes an attempt that no log
 * shows, so these are bounds that hold between any two tasks. */
#include "checker.h"

typedef struct entry {
    const call *take;    /* the last */
    uint64_t held_until; /* at least */
    uint64_t lost_at;    /* when that take, or an extension, may have been undone */
    bool put_back;
    uint64_t offered_until; /* the latest that an offer may have reached the server */
    const call *done;       /* the last that may be undone, and yet remove the entry */
} entry;

static entry *entries;
static uint64_t took_at[MAX_WORKERS]; /* a worker has only the tasks of its last take */

static uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static void prepare(const history *whole) {
    entries = allocate(whole->items / LANES + 1, sizeof *entries);
}

static uint64_t lease_end(const call *c) {
    return c->start + (uint64_t)TASK_LEASE_MS * NS_PER_MS;
}

/* The back-offs from the end of one attempt to the start of another. */
static uint64_t backoffs(unsigned from, unsigned to) {
    return (uint64_t)BACKOFF_MS * NS_PER_MS * ((1U << to) - (1U << from)) / 2;
}

static bool is_holder(const entry *e, const call *c) {
    return e->take != NULL && e->take->worker == c->worker && e->take->end == took_at[c->worker];
}

static bool binds(const entry *e, const call *c) {
    return e->take != NULL && c->end < e->lost_at && lost_at(c) > e->take->end &&
           (e->done == NULL || c->end < lost_at(e->done));
}

static void at_start(const call *c) {
    for (uint32_t i = 0; c->first % LANES == QUEUED && i < c->count; i++) {
        entry *e = &entries[item_of(c, i) / LANES];
        seen_answer answer = answers_of(c)[i];
        if (c->verb == OFFER && answer != SEEN_OLD && answer != SEEN_SKIPPED) {
            uint64_t until = answer == SEEN_UNKNOWN || timed_out(c) ? NEVER : c->end;
            e->offered_until = until > e->offered_until ? until : e->offered_until;
        }
        if ((c->verb == FAIL || c->verb == PUT_BACK) && is_holder(e, c)) {
            e->held_until = least(e->held_until, c->start);
            e->put_back |= c->verb == PUT_BACK;
        }
        if (c->verb == ADD && lost_at(c) != NEVER) {
            e->done = c;
        }
    }
}

static void judge_take(const entry *e, const call *c) {
    uint64_t time = c->end + (uint64_t)CLOCK_SLACK_MS * NS_PER_MS;
    unsigned before = e->take->attempt;
    bool afresh = e->put_back ? c->attempt < before : c->attempt <= before;
    uint64_t wait = afresh ? backoffs(before, ATTEMPTS) + backoffs(1, c->attempt)
                           : backoffs(before, c->attempt);
    if (c->start <= e->take->end) { /* either may have been first */
        if (time < least(e->held_until, lease_end(c))) {
            breach("task held twice", c->first, c, e->take);
        }
    } else if (time < e->held_until) {
        breach("task held twice", c->first, c, e->take);
    } else if (afresh && e->offered_until + (time - c->end) < e->held_until &&
               e->offered_until != NEVER) {
        breach("tried too often", c->first, c, e->take);
    } else if (time < e->held_until + wait) {
        breach("tried early", c->first, c, e->take);
    }
}

static void took(entry *e, const call *c) {
    took_at[c->worker] = c->end;
    if (c->attempt < 1 || c->attempt > ATTEMPTS) {
        breach("tried too often", c->first, c, NULL);
        return;
    }
    if (binds(e, c)) {
        judge_take(e, c);
        tally("retries", c->attempt > 1);
    }
    *e = (entry){c, lease_end(c), lost_at(c), false, e->offered_until, e->done};
}

static void extended(entry *e, const call *c) {
    if (is_holder(e, c)) {
        e->held_until = lease_end(c);
        e->lost_at = least(e->lost_at, lost_at(c));
    } else if (binds(e, c) && e->take->start > took_at[c->worker] && e->take->end < c->start) {
        breach("task held twice", c->first, c, e->take);
    }
}

static void at_end(const call *c) {
    if (c->count > 0 && c->verb == TAKE) {
        took(&entries[c->first / LANES], c);
    } else if (c->verb == EXTEND && answers_of(c)[0] == SEEN_YOURS) {
        extended(&entries[c->first / LANES], c);
    }
}

const rule task_rule = {prepare, at_start, at_end, NULL};
