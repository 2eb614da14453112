/* Records what each worker was told in one run, and then checks that against the filter's
 * guarantees. */
#ifndef SIMULATION_JUDGE_H
#define SIMULATION_JUDGE_H

#include <stdbool.h>

#include "seen.h"

enum {
    ITEMS = 1024,
    HANDLES = 1024
};

#define NEVER UINT64_MAX

typedef enum verb {
    ADD,
    CHECK,
    MERGE, /* SEEN_OLD if it succeeded, and otherwise SEEN_UNKNOWN */
    AUDIT  /* a check by a new handle, once the others have caught up */
} verb;

typedef struct span {
    uint64_t start, end; /* as given by moment() */
} span;

typedef struct outcome {
    span call;
    verb verb;
    int handle;
    seen_answer answer;
} outcome;

/* The state of a handle when it was closed. */
typedef struct handle_state {
    bool survived; /* it lived to the end, and added again every item that it had no answer for */
    bool settles;
    uint64_t rollbacks;
} handle_state;

void judge_reset(void);
void record_outcome(size_t item, outcome told);
void record_handle(int handle, handle_state last);
/* Records that a clear begins now. The caller sets the span's end if the clear succeeds. */
span *record_clear(void);
/* `lost` runs from the snapshot to the restart. */
void record_rollback(span lost);
/* Whether a clear overlapped the call, or a rollback may have undone what the call relied on. */
bool overlaps_loss(span call);

/* Records that a guarantee was broken. Only the first violation of a run is kept. */
void violation(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Checks the whole run, and returns its first violation, or NULL if there was none. */
const char *verdict(void);

/* Counts an event, over all runs. Names are compared by address, so each must be one string
 * literal. */
void tally(const char *name);
void print_tallies(void);

#endif
