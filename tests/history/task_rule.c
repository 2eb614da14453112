/* No entry is handed out within its lease, before its back-off, or past its attempts, unless a
 * fault may have undone the task before. A failure counts as an attempt, and a death does so only
 * for a suspect, which is its worker's only task.
 *
 * A take that fails, or that lasts as long as a lease, may make an attempt that no log shows.
 * Across such a take, only the bounds that hold between any two tasks are checked. */
#include "checker.h"

enum {
    DEATHS_OF_A_SUSPECT = 2
};

typedef enum ending {
    DIED, /* unless its holder says otherwise */
    FAILED,
    WAS_PUT_BACK,
    IN_DOUBT
} ending;

/* How often an entry's lease has run out in a row, at least and at most. */
typedef struct deaths {
    uint8_t fewest, most;
} deaths;

typedef struct task {
    const call *take;
    deaths before;
    ending ending;
    uint64_t lease_end;  /* at the earliest */
    uint64_t held_until; /* likewise, but its holder may have ended it sooner */
    uint64_t lost_at;    /* when the take, or a later call on the task, may have been undone */
} task;

typedef struct entry {
    task last;
    uint64_t offered_from;  /* the start of the first offer */
    uint64_t offered_until; /* the latest that an offer may have reached the server */
    bool is_done;           /* an add has begun */
    const call *done;       /* the last add that may be undone, and yet remove the entry */
} entry;

/* The tasks of one take, or of several, which a worker surely holds until some time. */
typedef struct holding {
    const call *take;
    uint64_t until;
    bool is_suspect;
} holding;

typedef struct worker {
    holding last;      /* a worker makes calls only on the tasks of its last take */
    holding abandoned; /* of those before, the one that it holds longest */
} worker;

static const history *whole;
static entry *entries;
static worker workers[MAX_WORKERS];
static uint64_t
    hidden_until; /* the latest that a take may have made an attempt that no log shows */

static void prepare(const history *given) {
    whole = given;
    entries = allocate(whole->items / LANES + 1, sizeof *entries);
}

static uint64_t lease_end(const call *c) {
    return c->start + (uint64_t)TASK_LEASE_MS * NS_PER_MS;
}

/* The latest that the server's clock may have shown during the call. */
static uint64_t latest_time(const call *c) {
    return c->end + (uint64_t)CLOCK_SLACK_MS * NS_PER_MS;
}

/* The back-offs from the end of one attempt to the start of another. */
static uint64_t backoffs(unsigned from, unsigned to) {
    return (uint64_t)BACKOFF_MS * NS_PER_MS * ((1U << to) - (1U << from)) / 2;
}

static bool is_holder(const entry *e, const call *c) {
    const call *own = workers[c->worker].last.take;
    return e->last.take != NULL && own != NULL && e->last.take->worker == c->worker &&
           e->last.take->end == own->end;
}

/* Whether the call has surely met the entry as its last task left it. */
static bool binds(const entry *e, const call *c) {
    return e->last.take != NULL && c->end < e->last.lost_at && lost_at(c) > e->last.take->end &&
           (e->done == NULL || c->end < lost_at(e->done));
}

/* ---- The starts of calls ---- */

static void begin_offer(entry *e, const call *c, seen_answer answer) {
    uint64_t until = answer == SEEN_UNKNOWN || timed_out(c) ? NEVER : c->end;
    e->offered_until = until > e->offered_until ? until : e->offered_until;
    e->offered_from = e->offered_from != 0 ? e->offered_from : c->start;
}

static void begin_ending(task *t, const call *c, seen_answer answer) {
    t->held_until = least(t->held_until, c->start);
    t->lost_at = least(t->lost_at, entries_lost_at(c));
    if (answer == SEEN_YOURS) {
        t->ending = c->verb == FAIL ? FAILED : WAS_PUT_BACK;
    } else if (answer != SEEN_BUSY) {
        t->ending = IN_DOUBT;
    }
}

static void at_start(const call *c) {
    if (c->verb == TAKE && (c->status != SEEN_OK || latest_time(c) >= lease_end(c))) {
        /* A request that has timed out may yet reach a frozen server. */
        uint64_t until = c->end + (timed_out(c) ? whole->timeout_ns : 0);
        hidden_until = until > hidden_until ? until : hidden_until;
    }
    for (uint32_t i = 0; is_on_the_queue(c) && i < c->count; i++) {
        entry *e = &entries[item_of(c, i) / LANES];
        seen_answer answer = answers_of(c)[i];
        if (c->verb == OFFER && answer != SEEN_OLD && answer != SEEN_SKIPPED) {
            begin_offer(e, c, answer);
        }
        if ((c->verb == FAIL || c->verb == PUT_BACK) && is_holder(e, c)) {
            begin_ending(&e->last, c, answer);
        }
        e->is_done |= c->verb == ADD;
        if (c->verb == ADD && lost_at(c) != NEVER) {
            e->done = c;
        }
    }
}

/* ---- Attempts ---- */

static bool counts(const task *t, unsigned deaths_before) {
    return t->ending == FAILED || (t->ending == DIED && deaths_before >= DEATHS_OF_A_SUSPECT);
}

/* Whether an offer may have started the entry afresh before this take. After a fault, that may be
 * an offer that a worker has made again. */
static bool may_be_offered_again(const entry *e, const call *c) {
    for (const fault *f = whole->faults; f < whole->faults + whole->fault_count; f++) {
        if (loses_requests(f) && f->start <= c->end && f->end >= e->last.take->start) {
            return true;
        }
    }
    return e->offered_until >= e->last.held_until - (uint64_t)CLOCK_SLACK_MS * NS_PER_MS;
}

/* Returns whether the take has come when it may, after however many attempts that no log shows. */
static bool judge_time(const entry *e, const call *c, bool is_afresh) {
    const task *t = &e->last;
    uint64_t wait = is_afresh ? backoffs(t->take->attempt, ATTEMPTS) + backoffs(1, c->attempt)
                              : backoffs(t->take->attempt, c->attempt);
    const char *kind = latest_time(c) < t->held_until             ? "task held twice"
                       : is_afresh && !may_be_offered_again(e, c) ? "tried too often"
                       : latest_time(c) < t->held_until + wait    ? "tried early"
                                                                  : NULL;
    if (kind != NULL) {
        breach(kind, c->first, c, t->take);
    }
    return kind == NULL;
}

/* For a take that surely was the next after the task. Returns the entry's deaths. */
static deaths judge_attempt(const task *t, const call *c, bool is_afresh) {
    unsigned highest = t->take->attempt + (unsigned)counts(t, t->before.most);
    if (is_afresh && (highest <= ATTEMPTS || c->attempt > 1)) {
        breach("tried too often", c->first, c, t->take);
    } else if (c->attempt > highest) {
        breach("attempt counted wrongly", c->first, c, t->take);
    }
    if (is_afresh || t->ending == FAILED) {
        return (deaths){0, 0};
    }
    if (t->ending == WAS_PUT_BACK) {
        return t->before;
    }
    tally(c->attempt == t->take->attempt ? "deaths that cost nothing" : "deaths that counted", 1);
    return (deaths){(uint8_t)least(t->before.fewest + 1U, DEATHS_OF_A_SUSPECT),
                    (uint8_t)least(t->before.most + 1U, DEATHS_OF_A_SUSPECT)};
}

/* Returns the entry's deaths. */
static deaths judge_take(const entry *e, const call *c) {
    static const deaths unknown = {0, DEATHS_OF_A_SUSPECT};
    const task *t = &e->last;
    if (t->take == NULL) {
        return hidden_until < e->offered_from ? (deaths){0, 0} : unknown;
    }
    if (!binds(e, c)) {
        return unknown;
    }
    tally("retries", c->attempt > 1);
    if (c->start <= t->take->end) { /* either may have been first */
        if (latest_time(c) < least(t->held_until, lease_end(c))) {
            breach("task held twice", c->first, c, t->take);
        }
        return unknown;
    }
    bool is_afresh = c->attempt < t->take->attempt + (unsigned)counts(t, t->before.fewest);
    bool is_next = hidden_until < t->take->start && t->ending != IN_DOUBT;
    return judge_time(e, c, is_afresh) && is_next ? judge_attempt(t, c, is_afresh) : unknown;
}

/* ---- What a worker holds ---- */

static void hold(worker *w, const call *c, bool is_suspect) {
    bool is_in_same_take = w->last.take != NULL && w->last.take->end == c->end;
    if (w->last.until > w->abandoned.until && !is_in_same_take) {
        w->abandoned = w->last;
    }
    const holding *other = is_in_same_take ? &w->last : &w->abandoned;
    if ((is_suspect || other->is_suspect) && (is_in_same_take || latest_time(c) < other->until)) {
        breach("suspect not alone", c->first, c, other->take);
    }
    tally("suspects", is_suspect);
    w->last = (holding){c, lease_end(c), is_suspect};
}

/* ---- The ends of calls ---- */

static void took(entry *e, const call *c) {
    if (c->attempt < 1 || c->attempt > ATTEMPTS) {
        breach("tried too often", c->first, c, NULL);
        return;
    }
    deaths before = judge_take(e, c);
    hold(&workers[c->worker], c, before.fewest >= DEATHS_OF_A_SUSPECT);
    e->last = (task){c, before, DIED, lease_end(c), lease_end(c), entries_lost_at(c)};
}

/* Judges an answer to an extension, a failure or a putting back. */
static void changed(entry *e, const call *c, seen_answer answer) {
    task *t = &e->last;
    const call *own = workers[c->worker].last.take;
    if (!is_holder(e, c)) {
        if (answer == SEEN_YOURS && binds(e, c) && (own == NULL || t->take->start > own->end) &&
            t->take->end < c->start) {
            breach("task held twice", c->first, c, t->take);
        }
    } else if (answer == SEEN_BUSY && binds(e, c) && !e->is_done && latest_time(c) < t->lease_end) {
        breach("task taken from its holder", c->first, c, t->take);
    } else if (answer == SEEN_YOURS && c->verb == EXTEND) {
        t->held_until = t->lease_end = lease_end(c);
        t->lost_at = least(t->lost_at, entries_lost_at(c));
    }
}

static void at_end(const call *c) {
    worker *w = &workers[c->worker];
    if (c->verb == LEAVE) {
        *w = (worker){0};
    }
    if (c->count == 0 || !is_on_the_queue(c)) {
        return;
    }
    entry *e = &entries[c->first / LANES];
    bool ends_task = c->verb == FAIL || c->verb == PUT_BACK || c->verb == ADD;
    if (c->verb == TAKE) {
        took(e, c);
    } else if (c->verb == EXTEND || c->verb == FAIL || c->verb == PUT_BACK) {
        changed(e, c, answers_of(c)[0]);
    }
    if (ends_task || (c->verb == EXTEND && answers_of(c)[0] == SEEN_BUSY)) {
        w->last.until = 0;
    }
}

const rule task_rule = {prepare, at_start, at_end, NULL};
