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

extern const rule item_rule, forget_rule, lease_rule, offer_rule, task_rule, report_rule;

static inline const seen_answer *answers_of(const call *c) {
    return (const seen_answer *)(c + 1);
}

static inline bool loses_adds(const fault *f) {
    return f->lost_at != 0 && f->lost_from != NEVER && !f->spares_log;
}

/* When a fault may have undone this call's writes, or NEVER. */
uint64_t lost_at(const call *c);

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
