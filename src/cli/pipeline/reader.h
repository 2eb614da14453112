/* Cuts the input into lines, in place, and the lines into batches. */
#ifndef SEEN_CLI_PIPELINE_READER_H
#define SEEN_CLI_PIPELINE_READER_H

#include "pipeline/batch.h"
#include "pipeline/rejects.h"
#include "pipeline/source.h"

/* Offsets are into the batch's text: start <= searched <= end. */
typedef struct reader {
    source input;
    rejects *rejects;
    char line_end;
    size_t start;    /* of the first line that is in no batch yet */
    size_t searched; /* up to here, that line has not ended */
    size_t end;      /* of what was read */
    position next;   /* of that line */
    bool skipping;   /* that line is too long, and has been rejected */
    bool failed;     /* by an error that has been told, or by a signal */
} reader;

/* Waits for a line, and fills `lines` with what has arrived. False when no line is left. */
bool reader_next(reader *self, batch *lines);

/* Counts the last batch as not read after all. Only to report on: do not read on. */
void reader_take_back(reader *self, const batch *lines);

/* The whole lines that were read, but are in no batch yet. */
seen_item reader_leftover(const reader *self, const batch *lines);

#endif
