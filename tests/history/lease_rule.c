/* No item is granted while a lease on it surely holds: from the end of its claim until it runs
 * out, its holder starts a release, or a fault may have undone it. */
#include "checker.h"

typedef struct lease {
    const call *claim;
    const call *ender; /* the last call that could end it for an add that a fault may have undone */
} lease;

static lease *leases;

static void prepare(const history *whole) {
    leases = allocate(whole->items, sizeof *leases);
}

static bool holds(const lease *l, const call *claim, uint64_t time) {
    uint64_t expiry = claim->start + (uint64_t)claim->lease_ms * NS_PER_MS;
    bool ended = l->ender != NULL && l->ender->end >= claim->start && lost_at(l->ender) <= time;
    return time + CLOCK_SLACK_MS * NS_PER_MS < expiry && time < lost_at(claim) && !ended;
}

static void at_start(const call *c) {
    bool losable = lost_at(c) != NEVER;
    for (uint32_t i = 0; c->verb != CHECK && i < c->count; i++) {
        lease *l = &leases[item_of(c, i)];
        bool ends = c->verb == ADD || answers_of(c)[i] == SEEN_OLD;
        if (ends && losable && (l->ender == NULL || l->ender->end < c->end)) {
            l->ender = c;
        }
        /* Its holder's next claim sets a new term, even one that is never answered. */
        bool shortens = c->verb == CLAIM && l->claim != NULL && c->lease_ms < l->claim->lease_ms;
        if ((c->verb == RELEASE || shortens) && l->claim != NULL && l->claim->worker == c->worker) {
            l->claim = NULL;
        }
    }
}

static void at_end(const call *c) {
    for (uint32_t i = 0; c->verb == CLAIM && i < c->count; i++) {
        lease *l = &leases[item_of(c, i)];
        seen_answer answer = answers_of(c)[i];
        if (answer == SEEN_BUSY) {
            tally("claims found busy", 1);
        }
        if ((answer != SEEN_NEW && answer != SEEN_YOURS) || !holds(l, c, c->end)) {
            continue;
        }
        if (l->claim != NULL && holds(l, l->claim, c->end) &&
            (answer == SEEN_NEW || l->claim->worker != c->worker)) {
            breach("two holders", item_of(c, i), c, l->claim);
        }
        l->claim = c;
        tally("leases", 1);
    }
}

const rule lease_rule = {prepare, at_start, at_end, NULL};
