/* Counts the bad lines of the input, and reports enough of them without flooding a log. */
#ifndef SEEN_CLI_INPUT_REJECTS_H
#define SEEN_CLI_INPUT_REJECTS_H

#include "input/batch.h"

typedef struct rejects {
    uint64_t count;
    uint64_t hidden; /* How many of the bad lines were not shown. */
    uint64_t last_shown_ms;
    bool of_payloads;  /* The lines are offered to a queue, which limits their size. */
    uint64_t too_long; /* How many lines were over that limit. */
} rejects;

/* Each of these counts a bad line, and may show it as "file:line: reason". */
void reject_line(rejects *self, position where, const char *reason);
void reject_row(rejects *self, const batch *lines, size_t index, const char *reason);

/* Rejects the rows that a filter of this `type` has answered with SEEN_INVALID. */
void reject_invalid_lines(rejects *self, const batch *lines, uint32_t type);

/* Rejects the rows that a forget has answered with SEEN_BUSY, and quotes each. */
void reject_unforgotten_lines(rejects *self, const batch *lines, const char *reason);

/* Returns the reason why a filter of this `type` answers SEEN_INVALID for `key`. */
const char *why_refused(seen_item key, uint32_t type);

/* At the end of a run, says how many lines were too long to queue, or were not shown. */
void rejects_report(const rejects *self);

#endif
