/* The count of answers, shown on a terminal as it grows and summed up at the end. */
#ifndef SEEN_CLI_PIPELINE_PROGRESS_H
#define SEEN_CLI_PIPELINE_PROGRESS_H

#include "base/settings.h"
#include "pipeline/batch.h"
#include "pipeline/source.h"

typedef struct progress {
    uint64_t fresh;
    uint64_t old;
    uint64_t began_ms;
    uint64_t next_draw_ms; /* UINT64_MAX for never */
    bool sums_up;
} progress;

progress progress_start(const settings *given, bool prints);

/* Counts a batch, and returns the set of its answers. */
answer_set progress_count(progress *self, const batch *lines);

void progress_draw(progress *self, const source *input);
void progress_finish(const progress *self, uint64_t rejected);

#endif
