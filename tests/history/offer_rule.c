/* Every acknowledged offer ends done, given up or in the queue. A task that a worker has taken
 * counts as its offer too. A fault excuses a missing item only if the loss was reported, by the
 * worker or by the repair, or if a rollback came when the worker had left.
 *
 * item_rule.c sees to it that no item is done twice, or handed out once it is done. */
#include "checker.h"

typedef struct item {
    const call *take;           /* the last */
    bool is_found;              /* in the filter, when it was last checked */
    bool is_queued;             /* at the end, as is the next */
    bool is_given_up;           /* but perhaps only before an offer that started it afresh */
    bool may_be_new_again;      /* one master may lose its add, while another deletes its entry */
    uint8_t charged_to_workers; /* a bit for each whose reported number covers it */
    bool is_charged_to_repair;
} item;

/* A list of the calls that may have offered an item or taken a task. */
typedef struct offering {
    const call *call;
    struct offering *next;
} offering;

static const history *whole;
static item *items;
static offering *offerings;
/* How many lost offers have been reported, and are not yet matched with a missing item. */
static uint64_t reported_by_worker[MAX_WORKERS];
static uint64_t *reported_by_repair; /* for each fault */

static void prepare(const history *given) {
    whole = given;
    items = allocate(whole->items / LANES + 1, sizeof *items);
    reported_by_repair = allocate(whole->fault_count, sizeof *reported_by_repair);
    for (size_t i = 0; i < whole->fault_count; i++) {
        reported_by_repair[i] = whole->faults[i].lost_entries;
    }
}

static bool is_amid_partial_rollback(const call *c) {
    for (const fault *f = whole->faults; f < whole->faults + whole->fault_count; f++) {
        if (f->extent == ONE_MASTER && overlaps(c, f)) {
            return true;
        }
    }
    return false;
}

static void at_end(const call *c) {
    reported_by_worker[c->worker] += c->offers_lost;
    if (!is_on_the_queue(c)) {
        return;
    }
    if (c->verb == OFFER || c->verb == TAKE) {
        offering *added = allocate(0, sizeof *added);
        *added = (offering){c, offerings};
        offerings = added;
    }
    for (uint32_t i = 0; i < c->count; i++) {
        item *it = &items[item_of(c, i) / LANES];
        seen_answer answer = answers_of(c)[i];
        if (c->verb == TAKE) {
            it->take = c;
        } else if (c->verb == CHECK) {
            it->is_found = answer == SEEN_OLD;
        } else if (c->verb == LIST) {
            it->is_given_up = answer == SEEN_YOURS;
            it->is_queued = answer == SEEN_BUSY;
        } else if (c->verb == ADD && answer != SEEN_SKIPPED) {
            it->may_be_new_again |= is_amid_partial_rollback(c);
        }
    }
}

/* Returns the name of the figure that counts the offer's outcome, or NULL if it has none. */
static const char *outcome_of(const item *it, const call *c, seen_answer answer) {
    bool was_tried_since = it->take != NULL && it->take->end >= c->start;
    if (it->is_found) {
        return "offers done";
    }
    if (it->is_queued) {
        return "offers in the queue";
    }
    if (it->is_given_up && (answer != SEEN_NEW || was_tried_since)) {
        return "offers given up";
    }
    return it->may_be_new_again ? "offers done before a rollback" : NULL;
}

/* Matches a missing item with one of a number that was reported, unless it has been already. */
static bool charge(uint64_t *reported, bool is_charged) {
    if (!is_charged && *reported == 0) {
        return false;
    }
    *reported -= !is_charged;
    return true;
}

/* Returns the name of the figure that counts the excuse for a missing item, or NULL. */
static const char *excuse_for(item *it, const call *c) {
    bool may_be_undone = false;
    for (size_t i = 0; i < whole->fault_count; i++) {
        const fault *f = &whole->faults[i];
        if (!may_undo_entries(f, c)) {
            continue;
        }
        may_be_undone = true;
        if (has_left_by(c, f->end) && is_rollback(f)) {
            return "offers lost with their worker";
        }
        if (has_left_by(c, f->end) && charge(&reported_by_repair[i], it->is_charged_to_repair)) {
            it->is_charged_to_repair = true;
            return "offers that a repair reported lost";
        }
    }
    if (may_be_undone &&
        charge(&reported_by_worker[c->worker], it->charged_to_workers >> c->worker & 1)) {
        it->charged_to_workers |= (uint8_t)(1U << c->worker);
        return "offers that a worker reported lost";
    }
    return NULL;
}

static void judge_offer(const call *c, uint32_t number, seen_answer answer) {
    item *it = &items[number / LANES];
    const char *figure = outcome_of(it, c, answer);
    figure = figure != NULL ? figure : excuse_for(it, c);
    if (figure == NULL) {
        breach("offer lost", number, c, NULL);
    } else if (c->verb == OFFER) {
        tally(figure, 1);
    }
}

static void finish(void) {
    for (const offering *each = offerings; each != NULL; each = each->next) {
        const call *c = each->call;
        for (uint32_t i = 0; i < c->count; i++) {
            if (shows_an_entry(c, answers_of(c)[i])) {
                judge_offer(c, item_of(c, i), answers_of(c)[i]);
            }
        }
    }
}

const rule offer_rule = {prepare, NULL, at_end, finish};
