/* The count of answers, shown on a terminal as it grows and summed up at the end. */
#ifndef SEEN_CLI_PIPELINE_PROGRESS_H
#define SEEN_CLI_PIPELINE_PROGRESS_H

#include "base/settings.h"
#include "input/batch.h"
#include "input/bytes/source.h"

typedef struct tally {
    uint64_t fresh;
    uint64_t old;
    uint64_t busy;
    uint64_t yours;
} tally;

/* Words a tally for the summary. */
typedef message (*tally_fn)(const tally *answers);

typedef struct progress {
    tally answers;
    uint64_t began_ms;
    uint64_t next_draw_ms; /* UINT64_MAX for never */
    bool sums_up;
} progress;

progress progress_start(const settings *given, bool prints);

/* Counts a batch, and returns the set of its answers. */
answer_set progress_count(progress *self, const batch *lines);

/* Whether to draw now, for a caller with a line of its own. */
bool progress_is_due(progress *self);

void progress_draw(progress *self, const source *input);
void progress_draw_scan(progress *self, uint64_t members_read);
void progress_finish(const progress *self, tally_fn sum_up, uint64_t rejected);

#endif
