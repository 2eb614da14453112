/* An item that is ever forgotten must behave as one flag, which each call on it reads or changes at
 * one moment between its start and its end. So it has one winner between two forgets, a forget
 * tells truly whether it was there, and it is new for every worker once a forget has returned.
 *
 * The history does not say in which order overlapping calls took effect. So this keeps every state
 * that some order allows, and there is a breach when a call ends and no state fits its answer.
 *
 * Three things loosen that:
 *
 *   - Until a forget returns, a mirror may still answer "seen".
 *   - A call with an unknown answer may take effect until its worker has repeated it with success.
 *   - A rollback may bring back any state from the time that it has lost. Mirrors then put back the
 *     item, or log its lost forget again. Neither may happen after a newer forget, and a lost
 *     forget must hold again by the end of the fault. */
#include "checker.h"

/* The states of an item, as bits of a set. */
enum {
    ABSENT = 1,
    WON = 2,
    UNCLAIMED = 4, /* added by a call with an unknown answer, whose worker may yet be told "new" */
    REVIVED = 8,   /* present only because a rollback has lost its forget */
    PRESENT = WON | UNCLAIMED | REVIVED
};

/* An *order* is the set of the calls under way that have taken effect, with a bit for each worker.
 * It has this bit too if the item has been forgotten since the last rollback. */
enum {
    FORGOTTEN_SINCE = 1 << MAX_WORKERS,
    ORDERS = 2 * FORGOTTEN_SINCE
};

enum {
    STALENESS_MS = 100
};

typedef enum phase {
    BEFORE_LOSS,
    BEING_LOST,
    HEALING
} phase;

typedef struct item {
    uint8_t states[ORDERS];
    const call *calls[MAX_WORKERS]; /* those under way that have a known answer */
    seen_answer answers[MAX_WORKERS];
    unsigned under_way; /* these four have a bit for each worker */
    unsigned forgetting;
    unsigned doubtful_adds;
    unsigned doubtful_forgets;
    bool unsettled;          /* no mirror need ever learn what a doubtful add has won */
    const call *last_change; /* as evidence */
    bool has_been_forgotten;

    uint64_t time; /* of the last start or end of a call on it */
    size_t fault;  /* the first that is not over */
    phase phase;   /* of that fault */
    unsigned lost_states;
    bool has_lost_forget;
    unsigned put_back_as; /* the states that healing may give it */
    uint64_t stale_until; /* a mirror may answer "seen" from before a rollback or its healing */
} item;

static const history *whole;
static item **items; /* NULL for those that are never forgotten */

static void prepare(const history *given) {
    whole = given;
    items = allocate(whole->items, sizeof(item *));
    for (size_t number = 0; number < whole->items; number++) {
        if (whole->is_ever_forgotten[number]) {
            items[number] = allocate(0, sizeof(item));
            items[number]->states[0] = ABSENT;
        }
    }
}

/* ---- What may happen between two events ---- */

/* Goes through the item's orders, from 0 up, and gives 0 after the last. */
static unsigned next_order(const item *it, unsigned order) {
    unsigned all = it->under_way | FORGOTTEN_SINCE;
    return (order - all) & all;
}

static bool may_be_stale(const item *it, unsigned order) {
    return (order & it->forgetting) != 0 || it->doubtful_forgets != 0 || it->time < it->stale_until;
}

/* The states that follow if the worker's call takes effect next, and gives the answer that it did.
 */
static unsigned states_after(const item *it, unsigned order, unsigned worker) {
    unsigned states = it->states[order];
    bool is_new = it->answers[worker] == SEEN_NEW;
    if (it->calls[worker]->verb == FORGET) {
        return states & (is_new ? ABSENT : PRESENT) ? ABSENT : 0;
    }
    if (!is_new) {
        return may_be_stale(it, order) ? states : states & PRESENT;
    }
    if (it->calls[worker]->verb == CHECK) {
        return states & ABSENT;
    }
    bool is_late = it->doubtful_adds >> worker & 1;
    return states & (is_late ? ABSENT | UNCLAIMED : ABSENT) ? WON : 0;
}

/* Adds the states that need no call with a known answer. */
static void allow_unseen_changes(item *it, unsigned order) {
    uint8_t *states = &it->states[order];
    bool may_heal = it->phase == HEALING && !(order & FORGOTTEN_SINCE);
    *states |= it->doubtful_forgets != 0 ? ABSENT : 0;
    if (*states & ABSENT) {
        *states |= (it->doubtful_adds != 0 ? UNCLAIMED : 0) | (may_heal ? it->put_back_as : 0);
    }
    if (may_heal && it->has_lost_forget) {
        it->states[order | FORGOTTEN_SINCE] |= ABSENT;
    }
}

static bool forgets_since_loss(const item *it, const call *c) {
    return c->verb == FORGET && it->phase == HEALING && c->start > whole->faults[it->fault].lost_at;
}

/* Lets the calls under way take effect, in every order. Returns all the states that are possible.
 */
static unsigned explore(item *it) {
    unsigned possible = 0;
    unsigned order = 0;
    do {
        if (it->states[order] == 0) {
            continue;
        }
        allow_unseen_changes(it, order);
        possible |= it->states[order];
        for (unsigned worker = 0; worker < MAX_WORKERS; worker++) {
            if ((it->under_way & ~order) >> worker & 1) {
                unsigned next = order | 1U << worker |
                                (forgets_since_loss(it, it->calls[worker]) ? FORGOTTEN_SINCE : 0);
                it->states[next] |= states_after(it, order, worker);
            }
        }
    } while ((order = next_order(it, order)) != 0);
    return possible;
}

/* ---- Rollbacks ---- */

static void roll_back(item *it, unsigned possible) {
    unsigned revived = it->lost_states & PRESENT ? REVIVED : 0;
    for (unsigned order = 0; order < FORGOTTEN_SINCE; order++) {
        unsigned states = it->states[order] | it->states[order | FORGOTTEN_SINCE];
        states |=
            (states & PRESENT ? it->lost_states & ABSENT : 0) | (states & ABSENT ? revived : 0);
        it->states[order] = (uint8_t)states;
        it->states[order | FORGOTTEN_SINCE] = 0;
    }
    it->put_back_as = (possible & PRESENT) | revived;
    if (revived || it->has_lost_forget) {
        it->stale_until = whole->faults[it->fault].end + (uint64_t)STALENESS_MS * NS_PER_MS;
    }
    tally("forgets that a rollback met", it->has_lost_forget);
}

/* Replaces a state by others in every order. Returns whether any state is left. */
static bool replace_state(item *it, unsigned state, unsigned others) {
    unsigned left = 0;
    for (uint8_t *states = it->states; states < it->states + ORDERS; states++) {
        *states = (uint8_t)(*states & state ? (*states & ~state) | others : *states);
        left |= *states;
    }
    return left != 0;
}

/* Brings the item up to `now`, through the phases of the faults on the way. */
static void pass_time(item *it, uint64_t now) {
    for (;;) {
        unsigned possible = explore(it);
        if (it->phase == BEING_LOST) {
            it->lost_states |= possible;
            it->has_lost_forget |= (it->forgetting | it->doubtful_forgets) != 0;
        }
        while (it->fault < whole->fault_count && !loses_adds(&whole->faults[it->fault])) {
            it->fault++;
        }
        const fault *f = &whole->faults[it->fault];
        if (it->fault == whole->fault_count ||
            now <= (uint64_t[]){f->lost_from, f->lost_at, f->end}[it->phase]) {
            break;
        }
        if (it->phase == BEING_LOST) {
            roll_back(it, possible);
        } else if (it->phase == HEALING) {
            (void)replace_state(it, REVIVED, 0);
            it->lost_states = 0;
            it->has_lost_forget = false;
            it->fault++;
        }
        it->phase = it->phase == HEALING ? BEFORE_LOSS : it->phase + 1;
    }
    it->time = now;
}

/* ---- Calls ---- */

static void at_start(const call *c) {
    unsigned bit = 1U << c->worker;
    for (uint32_t i = 0; i < c->count; i++) {
        item *it = items[item_of(c, i)];
        seen_answer answer = answers_of(c)[i];
        if (it == NULL || answer == SEEN_SKIPPED) {
            continue;
        }
        pass_time(it, c->start);
        if (answer == SEEN_UNKNOWN) {
            *(c->verb == FORGET ? &it->doubtful_forgets : &it->doubtful_adds) |= bit;
            it->unsettled |= c->verb == ADD && !c->settles;
            continue;
        }
        it->under_way |= bit;
        it->forgetting |= c->verb == FORGET ? bit : 0;
        it->calls[c->worker] = c;
        it->answers[c->worker] = answer;
    }
}

/* Keeps the orders in which the worker's call has taken effect. Returns whether there are any. */
static bool end_call(item *it, unsigned bit) {
    unsigned left = 0;
    it->under_way &= ~bit;
    it->forgetting &= ~bit;
    unsigned order = 0;
    do {
        left |= it->states[order] = it->states[order | bit];
        it->states[order | bit] = 0;
    } while ((order = next_order(it, order)) != 0);
    return left != 0;
}

/* After a breach, the item may be in any state, so that one fault makes one breach. */
static void report(const char *kind, item *it, uint32_t number, const call *c) {
    breach(kind, number, c, it->last_change);
    it->states[it->under_way] = ABSENT | WON;
}

static const char *name_breach(const call *c, seen_answer answer) {
    if (c->verb == FORGET) {
        return "wrong answer to a forget";
    }
    if (answer != SEEN_NEW) {
        return "seen after a forget";
    }
    return c->verb == ADD ? "two winners between forgets" : "new with no forget";
}

/* Once every doubtful add has been repeated, the item has a known winner if it is present. */
static void end_doubt(item *it, uint32_t number, const call *c) {
    it->doubtful_adds &= ~(1U << c->worker);
    it->unsettled |= !c->settles;
    if (it->doubtful_adds == 0) {
        if (!replace_state(it, UNCLAIMED, it->unsettled ? WON : 0)) {
            report("never settled", it, number, c);
        }
        it->unsettled = false;
    }
}

static void at_end(const call *c) {
    unsigned bit = 1U << c->worker;
    for (uint32_t i = 0; i < c->count; i++) {
        item *it = items[item_of(c, i)];
        seen_answer answer = answers_of(c)[i];
        if (it == NULL || answer == SEEN_SKIPPED || answer == SEEN_UNKNOWN) {
            continue;
        }
        pass_time(it, c->end);
        if (!end_call(it, bit)) {
            report(name_breach(c, answer), it, item_of(c, i), c);
        }
        if (c->verb == FORGET) {
            it->doubtful_forgets &= ~bit;
            it->stale_until = forgets_since_loss(it, c) ? 0 : it->stale_until;
            it->last_change = c;
            it->has_been_forgotten |= answer == SEEN_OLD;
            tally("forgets", 1);
        } else if (c->verb == ADD && answer == SEEN_NEW) {
            it->last_change = c;
            tally("won again after a forget", it->has_been_forgotten);
        }
        if (c->verb == ADD && it->doubtful_adds & bit) {
            end_doubt(it, item_of(c, i), c);
        }
    }
}

const rule forget_rule = {prepare, at_start, at_end, NULL};
