/* Every acknowledged offer ends done or given up, unless a fault may have undone it.
 * item_rule.c sees to it that none is done twice, or handed out once it is done. */
#include "checker.h"

typedef struct item {
    const call *offer; /* the last that binds */
    uint32_t entries;  /* that those have made */
    uint32_t given_up;
    bool found;   /* in the filter, when it was last checked */
    bool excused; /* a Cluster may forget its add, and keep the removal of its entry */
} item;

static item *items;
static size_t item_count;

static void prepare(const history *whole) {
    item_count = whole->items / LANES + 1;
    items = allocate(item_count, sizeof *items);
}

static void at_end(const call *c) {
    bool losable = lost_at(c) != NEVER;
    for (uint32_t i = 0; c->first % LANES == QUEUED && i < c->count; i++) {
        item *it = &items[item_of(c, i) / LANES];
        seen_answer answer = answers_of(c)[i];
        if (c->verb == OFFER && !losable && (answer == SEEN_NEW || answer == SEEN_BUSY)) {
            it->offer = c;
            it->entries += answer == SEEN_NEW;
        }
        if (c->verb == CHECK) {
            it->found = answer == SEEN_OLD;
        }
        it->given_up += c->verb == LIST;
        it->excused |= c->verb == ADD && losable && answer != SEEN_SKIPPED;
    }
}

static void finish(void) {
    for (uint32_t i = 0; i < item_count; i++) {
        const item *it = &items[i];
        if (it->offer == NULL) {
            continue;
        }
        if (it->found) {
            tally("offers done", 1);
        } else if (it->given_up > 0 && it->given_up >= it->entries) {
            tally("offers given up", 1);
        } else if (it->excused) {
            tally("offers done before a rollback", 1);
        } else {
            breach("offer lost", i * LANES + QUEUED, it->offer, NULL);
        }
    }
}

const rule offer_rule = {prepare, NULL, at_end, finish};
