/* The checker replays the starts and ends of all calls in the order of time, past each rule. */
#ifndef CHECKER_H
#define CHECKER_H

#include <stdbool.h>

#include "history.h"

#define NEVER UINT64_MAX

enum {
    CLOCK_SLACK_MS = 5 /* Redis counts whole milliseconds, on the wall clock */
};

typedef struct history {
    const fault *faults; /* in order */
    size_t fault_count;
    size_t items;
    bool *is_ever_forgotten; /* forget_rule.c judges those items, and item_rule.c the others */
    uint64_t timeout_ns;
} history;

typedef struct rule {
    void (*prepare)(const history *whole);
    void (*at_start)(const call *c); /* may be NULL */
    void (*at_end)(const call *c);
    void (*finish)(void); /* may be NULL */
} rule;

extern const rule item_rule, forget_rule, lease_rule, report_rule;
extern const rule offer_rule, task_rule, claim_rule, queue_report_rule;

static inline const seen_answer *answers_of(const call *c) {
    return (const seen_answer *)(c + 1);
}

static inline uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline bool is_on_the_queue(const call *c) {
    return c->first % LANES == QUEUED;
}

/* Whether the answer says that the queue has accepted an offer, or has handed out a task. */
static inline bool shows_an_entry(const call *c, seen_answer answer) {
    return c->verb == TAKE || (c->verb == OFFER && (answer == SEEN_NEW || answer == SEEN_BUSY));
}

static inline bool overlaps(const call *c, const fault *f) {
    return c->start <= f->end && c->end >= f->start;
}

static inline bool is_rollback(const fault *f) {
    return f->lost_at != 0 && f->extent < QUEUE_KEY;
}

static inline bool loses_adds(const fault *f) {
    return is_rollback(f) && f->lost_from != NEVER && f->extent != ONLY_SECTORS;
}

/* Whether workers may make their offers again after it. */
static inline bool loses_requests(const fault *f) {
    return is_rollback(f) || f->extent == QUEUE_ENTRIES;
}

/* Whether the fault may have undone what the call did to the queue's entries. */
bool may_undo_entries(const fault *f, const call *c);

/* When a rollback may have undone this call's writes, or NEVER. */
uint64_t lost_at(const call *c);

/* When any fault may have undone what the call did to the queue's entries, or NEVER. */
uint64_t entries_lost_at(const call *c);

/* Whether the worker that made the call had left by that time. */
bool has_left_by(const call *c, uint64_t time);

/* Whether the call was made while a fault that may lose adds was under way. */
bool amid_loss(const call *c);

/* Whether it took long enough for a command to have timed out. */
bool timed_out(const call *c);

/* Adds to a figure in the verdict. */
void tally(const char *name, uint64_t amount);

/* Counts a breach, and describes the first few of its kind. Either call may be NULL. */
void breach(const char *kind, uint32_t item, const call *c, const call *earlier);

/* Zeroed, and never freed. */
void *allocate(size_t count, size_t size);

#endif
