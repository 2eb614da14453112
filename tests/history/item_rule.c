/* One winner or an unknown answer for each item, and no acknowledged add reads as new.
 * A mirror that settles lost replies must tell of such a win later, and leave no item without. */
#include "checker.h"

typedef struct item {
    const call *keeper; /* of the adds that were acknowledged, the one that binds longest */
    const call *winner; /* likewise, of those that were told "new" */
    uint64_t excuse;    /* the last loss that let it win again */
    bool written;       /* an add has begun that won it, or may have */
    bool unsettled;     /* no mirror need ever learn whether it won */
    uint8_t doubters;   /* a bit for each mirror that has yet to say */
} item;

static item *items;
static size_t item_count;
static const bool *is_ever_forgotten;

static void prepare(const history *whole) {
    item_count = whole->items;
    is_ever_forgotten = whole->is_ever_forgotten;
    items = allocate(whole->items, sizeof *items);
}

static bool is_late(const call *c, const item *it) {
    return c->verb == ADD && (it->doubters >> c->worker & 1) != 0;
}

/* What mirrors put back after a rollback does not reach them all at once, and one may answer a
 * repeat for 100 ms before it notices the rollback. */
static bool is_unsure(const call *c) {
    return c->verb == ADD && c->mirrored && amid_loss(c);
}

static void at_start(const call *c) {
    for (uint32_t i = 0; c->verb < RELEASE && i < c->count; i++) {
        if (is_ever_forgotten[item_of(c, i)]) {
            continue;
        }
        item *it = &items[item_of(c, i)];
        seen_answer answer = answers_of(c)[i];
        bool absent = answer == SEEN_NEW || answer == SEEN_YOURS || answer == SEEN_BUSY;
        if (absent && !is_late(c, it) && it->keeper != NULL && c->end < lost_at(it->keeper)) {
            breach("add lost", item_of(c, i), c, it->keeper);
        }
        it->written |= c->verb == ADD && (answer == SEEN_NEW || answer == SEEN_UNKNOWN);
        it->unsettled |= c->verb == ADD && answer == SEEN_UNKNOWN && !c->settles;
    }
}

static void keep_longer(const call **kept, const call *c, uint64_t until) {
    if (*kept == NULL || lost_at(*kept) < until) {
        *kept = c;
    }
}

/* A loss excuses one more winner, if it may have undone one win before the other was over. */
static void win(const call *c, uint32_t number, uint64_t until) {
    item *it = &items[number];
    if (it->winner != NULL) {
        uint64_t excuse = lost_at(it->winner);
        if (excuse > c->end) {
            excuse = until <= it->winner->end ? until : NEVER;
        }
        if (excuse == NEVER || excuse == it->excuse) {
            breach("two winners", number, c, it->winner);
        } else {
            it->excuse = excuse;
            tally("won again after a rollback", 1);
        }
    }
    keep_longer(&it->winner, c, until);
}

static void follow_doubt(const call *c, item *it, seen_answer answer) {
    if (answer == SEEN_UNKNOWN && c->mirrored) {
        it->doubters |= (uint8_t)(1U << c->worker);
    } else if (is_late(c, it) && answer != SEEN_SKIPPED) {
        it->doubters &= (uint8_t) ~(1U << c->worker);
        it->unsettled |= !c->settles;
        tally("asked again", 1);
    }
}

static void at_end(const call *c) {
    uint64_t until = lost_at(c);
    uint64_t wins = 0;
    bool unsure = is_unsure(c);
    for (uint32_t i = 0; i < c->count; i++) {
        if (is_ever_forgotten[item_of(c, i)]) {
            continue;
        }
        item *it = &items[item_of(c, i)];
        seen_answer answer = answers_of(c)[i];
        if (answer == SEEN_OLD && !it->written) {
            breach("no winner", item_of(c, i), c, NULL);
        }
        if (c->verb == ADD && answer == SEEN_NEW) {
            win(c, item_of(c, i), until);
            wins++;
        }
        if (c->verb == ADD && (answer == SEEN_NEW || (answer == SEEN_OLD && !unsure))) {
            keep_longer(&it->keeper, c, until);
        }
        if (c->verb == ADD) {
            follow_doubt(c, it, answer);
        }
    }
    tally("wins", wins);
}

static void finish(void) {
    for (uint32_t number = 0; number < item_count; number++) {
        const item *it = &items[number];
        if (it->written && it->keeper != NULL && it->winner == NULL && !it->unsettled &&
            it->doubters == 0) {
            breach("never settled", number, it->keeper, NULL);
        }
    }
}

const rule item_rule = {prepare, at_start, at_end, finish};
