/* Bad lines: each is counted, and enough of them are shown. */
#ifndef SEEN_CLI_INPUT_REJECTS_H
#define SEEN_CLI_INPUT_REJECTS_H

#include "input/batch.h"

typedef struct rejects {
    uint64_t count;
    uint64_t hidden;
    uint64_t last_shown_ms;
    bool of_payloads; /* the lines are offered, so their size has a bound */
    uint64_t too_long;
} rejects;

void reject_line(rejects *self, position where, const char *reason);

void reject_row(rejects *self, const batch *lines, size_t index, const char *reason);

/* Why a filter of that type answers SEEN_INVALID for `key`. */
const char *why_refused(seen_item key, uint32_t type);

/* Rejects the lines that were answered SEEN_INVALID. */
void reject_invalid_lines(rejects *self, const batch *lines, uint32_t type);

void rejects_report(const rejects *self);

#endif
