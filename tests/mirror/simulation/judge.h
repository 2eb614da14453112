/* Keeps what each worker was told in one run, and then holds that to the guarantees. */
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
    uint64_t start, end; /* moments */
} span;

typedef struct outcome {
    span call;
    verb verb;
    int handle;
    seen_answer answer;
} outcome;

/* How a handle stood when it was last used. */
typedef struct standing {
    bool survived; /* to the end, and then added again whatever it had no answer for */
    bool settles;
    uint64_t rollbacks;
} standing;

void judge_reset(void);
void note_outcome(size_t item, outcome told);
void note_handle(int handle, standing last);
/* The caller sets the end if the clear succeeds. */
span *note_clear(void);
/* From the snapshot to the restart. */
void note_rollback(span lost);
bool meets_loss(span call);

void breach(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* The run's first breach, or NULL. */
const char *verdict(void);

/* Counts what has happened in all runs, by the address of its name. */
void tally(const char *name);
void print_tallies(void);

#endif
