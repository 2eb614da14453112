/* Progress is the running count of a command's answers. It is drawn on a terminal as one line that
 * replaces itself, and it is summed up when the command ends. */
#ifndef SEEN_CLI_PIPELINE_PROGRESS_H
#define SEEN_CLI_PIPELINE_PROGRESS_H

#include "base/settings.h"
#include "input/batch.h"
#include "input/stream.h"

/* The first four count the lines answered SEEN_NEW, SEEN_OLD, SEEN_BUSY and SEEN_YOURS. */
typedef struct tally {
    uint64_t fresh;
    uint64_t old;
    uint64_t busy;
    uint64_t yours;
    uint64_t dropped; /* the entries that the queue dropped during `seen offer`; set at its end */
} tally;

/* This puts the counts into words for the summary, such as "3 new, 5 seen before". */
typedef message (*tally_fn)(const tally *answers);

typedef struct progress {
    tally answers;
    uint64_t began_ms;
    uint64_t next_draw_ms; /* UINT64_MAX if progress is never drawn */
    bool sums_up;          /* a summary is wanted: a person is watching, or --stats was given */
} progress;

/* `prints` says whether the command writes lines to standard output. */
progress progress_start(const settings *given, bool prints);

/* Adds a batch's answers to the counts, and returns the set of the answers that occur in it. */
answer_set progress_count(progress *self, const batch *lines);

/* Returns whether it is time to draw, and if so schedules the next time. This is for a command that
 * words its own line of progress. */
bool progress_is_due(progress *self);

/* These draw the line, if that is due, for a command that reads files or scans a Redis key. With
 * no `sum_up`, the line counts the new lines. */
void progress_draw(progress *self, const source *input, tally_fn sum_up);
void progress_draw_scan(progress *self, uint64_t members_read);

/* Prints the summary, if one is wanted. With no `sum_up`, it counts the new and the seen lines. */
void progress_finish(const progress *self, tally_fn sum_up, uint64_t rejected);

#endif
