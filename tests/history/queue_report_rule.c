/* What the queue reports is true and complete. Each worker reports each rollback that took an offer
 * from it, and nothing else as one. No call succeeds on a key that is lost. An offer answers as it
 * did the first time, even if its reply was lost and it was sent again. */
#include "checker.h"

typedef struct loss {
    const call *last_offer; /* that the fault has surely undone */
    unsigned reports;
} loss;

typedef struct item {
    const call *maker; /* the first offer to be told that it made the entry */
    bool may_exist;    /* an offer has begun that made the entry, or may have */
    bool may_be_over;  /* a take has begun, so the entry may have been done or given up */
} item;

static const history *whole;
static loss *losses; /* for each fault and worker */
static item *items;

static void prepare(const history *given) {
    whole = given;
    losses = allocate(whole->fault_count * MAX_WORKERS, sizeof *losses);
    items = allocate(whole->items / LANES + 1, sizeof *items);
}

static bool is_within_loss(const call *c, const fault *f) {
    return c->start >= f->lost_from && c->end <= f->lost_at;
}

/* ---- Rollbacks ---- */

static bool has_accepted_offers(const call *c) {
    for (uint32_t i = 0; c->verb == OFFER && i < c->count; i++) {
        if (shows_an_entry(c, answers_of(c)[i])) {
            return true;
        }
    }
    return false;
}

/* A rollback of one master is reported once for each partition there. One that takes no
 * acknowledged write is not reported, though offers that the replicas had yet to confirm are made
 * again. */
static bool may_report(const call *c, const fault *f, loss *l) {
    l->reports += c->queue_rollbacks;
    if (f->extent == QUEUE_ENTRIES) {
        return l->reports <= 1;
    }
    if (f->lost_from == NEVER) {
        return c->queue_rollbacks == 0 && c->offers_lost == 0;
    }
    return c->end >= f->lost_at && (l->reports <= 1 || f->extent != WHOLE_STORE) && l->reports > 0;
}

static void follow_losses(const call *c) {
    bool is_explained = c->queue_rollbacks == 0 && c->offers_repeated == 0 && c->offers_lost == 0;
    for (size_t i = 0; i < whole->fault_count; i++) {
        const fault *f = &whole->faults[i];
        loss *l = &losses[i * MAX_WORKERS + c->worker];
        if (is_rollback(f) && is_within_loss(c, f) && has_accepted_offers(c) &&
            !has_left_by(c, f->end)) {
            l->last_offer = c;
        }
        if (!is_explained && loses_requests(f) && overlaps(c, f)) {
            is_explained = may_report(c, f, l);
        }
    }
    if (!is_explained) {
        breach("false rollback of the queue", c->first, c, NULL);
    }
    tally("rollback reports of the queue", c->queue_rollbacks);
    tally("offers repeated", c->offers_repeated);
}

static void finish(void) {
    for (const loss *l = losses; l < losses + whole->fault_count * MAX_WORKERS; l++) {
        if (l->last_offer != NULL && l->reports == 0) {
            breach("silent rollback of the queue", l->last_offer->first, l->last_offer, NULL);
        }
    }
}

/* ---- Lost keys ---- */

/* Whether only the queue could have given this answer. */
static bool is_from_the_queue(const call *c, seen_answer answer) {
    bool is_on_a_task = c->verb == EXTEND || c->verb == FAIL || c->verb == PUT_BACK;
    return shows_an_entry(c, answer) ||
           (is_on_a_task && (answer == SEEN_YOURS || answer == SEEN_BUSY));
}

static void check_keys(const call *c, uint32_t number, seen_answer answer) {
    bool has_ended_task = c->verb == ADD && c->status == SEEN_OK;
    for (const fault *f = whole->faults; f < whole->faults + whole->fault_count; f++) {
        if (f->extent >= QUEUE_KEY && is_within_loss(c, f) &&
            (has_ended_task || is_from_the_queue(c, answer))) {
            breach("silent loss of a key", number, c, NULL);
        }
    }
}

/* ---- Answers to offers ---- */

static void at_start(const call *c) {
    for (uint32_t i = 0; is_on_the_queue(c) && i < c->count; i++) {
        item *it = &items[item_of(c, i) / LANES];
        seen_answer answer = answers_of(c)[i];
        it->may_exist |= c->verb == OFFER && (answer == SEEN_NEW || answer == SEEN_UNKNOWN);
        it->may_be_over |= c->verb == TAKE;
    }
}

static void check_offer(const call *c, uint32_t number, seen_answer answer) {
    item *it = &items[number / LANES];
    if (answer == SEEN_BUSY && !it->may_exist) {
        breach("wrong answer to an offer", number, c, NULL);
    }
    if (answer == SEEN_NEW && it->maker == NULL) {
        it->maker = c;
    } else if (answer == SEEN_NEW && !it->may_be_over &&
               c->end < least(entries_lost_at(it->maker), entries_lost_at(c))) {
        breach("wrong answer to an offer", number, c, it->maker);
    }
}

static void at_end(const call *c) {
    follow_losses(c);
    for (uint32_t i = 0; is_on_the_queue(c) && i < c->count; i++) {
        check_keys(c, item_of(c, i), answers_of(c)[i]);
        if (c->verb == OFFER) {
            check_offer(c, item_of(c, i), answers_of(c)[i]);
        }
    }
}

const rule queue_report_rule = {prepare, at_start, at_end, finish};
