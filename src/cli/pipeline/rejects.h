/* Bad lines: each is counted, and enough of them are shown. */
#ifndef SEEN_CLI_PIPELINE_REJECTS_H
#define SEEN_CLI_PIPELINE_REJECTS_H

#include "pipeline/batch.h"

typedef struct rejects {
    uint64_t count;
    uint64_t hidden;
    uint64_t last_shown_ms;
} rejects;

void reject_line(rejects *self, position where, const char *reason);

/* Rejects the lines that were answered SEEN_INVALID. */
void reject_invalid_lines(rejects *self, const batch *lines);

void rejects_report(const rejects *self);

/* The library takes any 20 bytes for a raw infohash, and a line of 20 characters is none. This
 * empties such keys, so that they are refused. */
void spoil_raw_infohashes(batch *lines);

/* Answers SEEN_INVALID for the bad lines that the library did not get to see. */
void find_invalid_infohashes(batch *lines);

#endif
