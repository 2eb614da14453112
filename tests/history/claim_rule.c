/* No claim is granted while the item's task is surely running, and no task is handed out while its
 * item is surely claimed. Each holds from the end of its call until its lease runs out, its holder
 * starts to end it, or a fault may have undone it. */
#include "checker.h"

typedef struct hold {
    const call *call;
    uint64_t until;
} hold;

typedef struct item {
    hold claim, task;
    bool is_done; /* an add has begun, which ends both */
} item;

static item *items;

static void prepare(const history *whole) {
    items = allocate(whole->items / LANES + 1, sizeof *items);
}

static hold hold_of(const call *c) {
    uint64_t lease_ms = c->verb == TAKE ? TASK_LEASE_MS : c->lease_ms;
    return (hold){c, least(c->start + lease_ms * NS_PER_MS, entries_lost_at(c))};
}

static bool holds(hold h, uint64_t time) {
    return time + CLOCK_SLACK_MS * NS_PER_MS < h.until;
}

static void end_own(hold *h, const call *c) {
    if (h->call != NULL && h->call->worker == c->worker) {
        *h = (hold){0};
    }
}

static void at_start(const call *c) {
    for (uint32_t i = 0; is_on_the_queue(c) && i < c->count; i++) {
        item *it = &items[item_of(c, i) / LANES];
        it->is_done |= c->verb == ADD;
        if (c->verb == RELEASE) {
            end_own(&it->claim, c);
        } else if (c->verb == FAIL || c->verb == PUT_BACK) {
            end_own(&it->task, c);
        }
    }
}

static void grant(const call *c, uint32_t number, hold *own, hold other) {
    *own = hold_of(c);
    if (holds(*own, c->end) && holds(other, c->end)) {
        breach("claimed and running", number, c, other.call);
    }
}

static void at_end(const call *c) {
    for (uint32_t i = 0; is_on_the_queue(c) && i < c->count; i++) {
        item *it = &items[item_of(c, i) / LANES];
        seen_answer answer = answers_of(c)[i];
        if (it->is_done) {
            continue;
        }
        if (c->verb == TAKE) {
            grant(c, c->first, &it->task, it->claim);
        } else if (c->verb == CLAIM && answer == SEEN_BUSY) {
            tally("claims refused for a task", holds(it->task, c->end));
        } else if (c->verb == CLAIM && (answer == SEEN_NEW || answer == SEEN_YOURS)) {
            grant(c, item_of(c, i), &it->claim, it->task);
        }
    }
}

const rule claim_rule = {prepare, at_start, at_end, NULL};
