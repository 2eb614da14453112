/* The backlog holds the lines that are postponed because their master of a Cluster is down, while
 * later lines go on to the other masters. Its size is fixed, and it keeps a copy of its lines in
 * the journal's JOURNAL_POSTPONED section. */
#ifndef SEEN_CLI_PIPELINE_BACKLOG_H
#define SEEN_CLI_PIPELINE_BACKLOG_H

#include "input/stream.h"
#include "journal/journal.h"

/* Set `journal`, and leave the rest zeroed. */
typedef struct backlog {
    journal *journal;
    batch lines; /* each line starts with the answer that it had when it was added */
    size_t text_size;
} backlog;

/* Returns whether the options and the input allow a command to postpone lines. A command that wants
 * to should then set `postpones` in its cli_filter, before it connects. */
bool backlog_suits(const settings *given, const source *input);

/* Returns whether `postpones` is set, and the filter has turned out to have several masters. */
static inline bool backlog_is_usable(const cli_filter *target) {
    return target->postpones && target->place_info.masters > 1;
}

bool backlog_is_half_full(const backlog *self);

/* Copies the unanswered rows of `lines`. Unless all fit, it copies none and returns false. */
bool backlog_add(backlog *self, const batch *lines);

void backlog_clear(backlog *self);
void backlog_free(backlog *self);

#endif
