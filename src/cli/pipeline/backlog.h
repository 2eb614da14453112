/* Lines that wait for a master of a Cluster that is down, while later lines go to the others. */
#ifndef SEEN_CLI_PIPELINE_BACKLOG_H
#define SEEN_CLI_PIPELINE_BACKLOG_H

#include "input/bytes/source.h"
#include "pipeline/journal.h"

/* Set `journal`, and leave the rest zeroed. */
typedef struct backlog {
    journal *journal;
    batch lines; /* with the answers that they had when they were added */
    size_t text_size;
} backlog;

/* Whether the settings and the input let a command put lines off. If so, it should open its filter
 * with SEEN_FAIL_FAST, and use a backlog if that turns out to be on a Cluster. */
bool backlog_suits(const settings *given, const source *input);

/* Whether it is half full. */
bool backlog_is_crowded(const backlog *self);

/* Copies the unanswered rows of `lines`. If they do not all fit in its fixed room, it copies none
 * and returns false. */
bool backlog_add(backlog *self, const batch *lines);

/* Empties it. */
void backlog_clear(backlog *self);
void backlog_free(backlog *self);

#endif
