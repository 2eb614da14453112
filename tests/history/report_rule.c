/* Reports are true and complete: a call fails only for a cause, only a failed one leaves items
 * open, and each worker reports each rollback once, and nothing else as one. */
#include <string.h>

#include "checker.h"

#define BIT(answer) (1U << (answer))

static const unsigned on_success[VERBS] = {[ADD] = BIT(SEEN_NEW) | BIT(SEEN_OLD),
                                           [CHECK] = BIT(SEEN_NEW) | BIT(SEEN_OLD),
                                           [FORGET] = BIT(SEEN_NEW) | BIT(SEEN_OLD),
                                           [CLAIM] = BIT(SEEN_NEW) | BIT(SEEN_OLD) |
                                                     BIT(SEEN_BUSY) | BIT(SEEN_YOURS),
                                           [OFFER] = BIT(SEEN_NEW) | BIT(SEEN_OLD) | BIT(SEEN_BUSY),
                                           [TAKE] = BIT(SEEN_YOURS),
                                           [RELEASE] = BIT(SEEN_BUSY) | BIT(SEEN_YOURS),
                                           [EXTEND] = BIT(SEEN_BUSY) | BIT(SEEN_YOURS),
                                           [FAIL] = BIT(SEEN_BUSY) | BIT(SEEN_YOURS),
                                           [PUT_BACK] = BIT(SEEN_BUSY) | BIT(SEEN_YOURS),
                                           [LIST] = BIT(SEEN_BUSY) | BIT(SEEN_YOURS)};

typedef struct loss {
    const call *last_win;
    bool reported;
    bool delayed; /* by a time-out, after which a handle rests before it looks again */
} loss;

static const history *whole;
static loss *losses; /* for each fault and worker */
static uint64_t excused_until[MAX_WORKERS];

static void prepare(const history *given) {
    whole = given;
    losses = allocate(whole->fault_count * MAX_WORKERS, sizeof *losses);
}

static void check_answers(const call *c) {
    unsigned allowed = on_success[c->verb];
    if (c->status != SEEN_OK) {
        allowed |= BIT(SEEN_SKIPPED) | (c->verb == CHECK ? 0 : BIT(SEEN_UNKNOWN));
    }
    uint64_t unknown = 0;
    uint64_t skipped = 0;
    for (uint32_t i = 0; i < c->count; i++) {
        seen_answer answer = answers_of(c)[i];
        if (answer > SEEN_YOURS || !(allowed & BIT(answer))) {
            breach("impossible answer", item_of(c, i), c, NULL);
        }
        unknown += answer == SEEN_UNKNOWN;
        skipped += answer == SEEN_SKIPPED;
    }
    tally("unknown", unknown);
    tally("skipped", skipped);
}

/* A worker cannot load a sector that a rollback has taken, until a mirror has written it again. A
 * lost key of the queue stops the queue's calls and claims, and no others. */
static void check_report_of_loss(const call *c) {
    for (size_t i = 0; i < whole->fault_count; i++) {
        const fault *f = &whole->faults[i];
        if (c->mirrored && is_rollback(f) && c->end >= f->lost_at && overlaps(c, f)) {
            tally("calls that met a lost sector", 1);
            return;
        }
        bool needs_queue =
            c->verb == TAKE || c->verb == CLAIM || (is_on_the_queue(c) && c->verb != CHECK);
        if (needs_queue && f->extent >= QUEUE_KEY && overlaps(c, f)) {
            tally("calls that met a lost key", 1);
            return;
        }
    }
    breach("false report of a loss", c->first, c, NULL);
}

static void check_failure(const call *c) {
    for (size_t i = 0; i < whole->fault_count; i++) {
        if (overlaps(c, &whole->faults[i])) {
            return;
        }
    }
    /* A busy machine can cause a time-out at any moment, and SEEN_FAIL_FAST draws it out. */
    if (timed_out(c)) {
        excused_until[c->worker] = c->end + 3 * whole->timeout_ns;
        tally("time-outs with no fault", 1);
    } else if (c->start > excused_until[c->worker]) {
        breach("failure with no fault", c->first, c, NULL);
    }
}

/* Each loss allows a worker one report, and asks for it if it took a win from that worker. */
static void follow_losses(const call *c) {
    unsigned unexplained = c->rollbacks;
    for (size_t i = 0; i < whole->fault_count; i++) {
        const fault *f = &whole->faults[i];
        loss *l = &losses[i * MAX_WORKERS + c->worker];
        if (c->verb == ADD && loses_adds(f) && c->start >= f->lost_from && c->end <= f->lost_at &&
            memchr(answers_of(c), SEEN_NEW, c->count) != NULL) {
            l->last_win = c;
        }
        if (!is_rollback(f) || c->end < f->lost_at || !(overlaps(c, f) || l->delayed)) {
            continue;
        }
        l->delayed |= timed_out(c);
        if (unexplained > 0 && !l->reported) {
            l->reported = true;
            unexplained--;
        }
    }
    if (unexplained > 0) {
        breach("false rollback", c->first, c, NULL);
    }
    tally("rollback reports", c->rollbacks);
}

static void at_end(const call *c) {
    check_answers(c);
    follow_losses(c);
    if (c->status == SEEN_ERR_LOST) {
        check_report_of_loss(c);
    } else if (c->status != SEEN_OK) {
        check_failure(c);
    }
}

static bool anyone_reported(const loss *own) {
    const loss *first = own - (own - losses) % MAX_WORKERS;
    for (const loss *l = first; l < first + MAX_WORKERS; l++) {
        if (l->reported) {
            return true;
        }
    }
    return false;
}

/* A mirror that has fallen behind finds nothing missing once another has put it all back. */
static void finish(void) {
    for (const loss *l = losses; l < losses + whole->fault_count * MAX_WORKERS; l++) {
        if (l->last_win != NULL && !(l->last_win->mirrored ? anyone_reported(l) : l->reported)) {
            breach("silent rollback", l->last_win->first, l->last_win, NULL);
        }
    }
}

const rule report_rule = {prepare, NULL, at_end, finish};
