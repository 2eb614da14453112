/* Takes the input through its stages, and gathers it into batches.
 *
 *   bytes/    files, unpacked and decoded to text
 *   records/  with --field: rows of CSV, or lines of JSON. Otherwise a record is a line, cut here.
 *   keys/     what the filter is asked */
#ifndef SEEN_CLI_INPUT_READER_H
#define SEEN_CLI_INPUT_READER_H

#include "input/batch.h"
#include "input/bytes/stream.h"
#include "input/records/table.h"
#include "input/rejects.h"

/* Offsets are into the batch's text: start <= searched <= end. */
typedef struct reader {
    const settings *settings;
    const seen_info *filter; /* for its type, which may come to be known late */
    rejects *rejects;
    stream input;
    table table;
    record record;
    size_t start;    /* of the first line that is in no batch yet */
    size_t searched; /* up to here, that line has not ended */
    size_t end;      /* of what was read */
    position next;   /* of that line */
    bool marked;     /* the batch has a stretch for this file */
    bool in_body;    /* this file's first infohash has come */
    bool skipping;   /* that line is too long, and has been rejected */
    bool deferring;  /* that line must start a batch */
    bool failed;     /* by an error that has been told, or by a signal */
} reader;

/* Follow it with source_init on `input.files`. */
reader reader_for(const settings *given, const seen_info *filter, rejects *bad_lines);
void reader_close(reader *self);

/* Waits for a line, and fills `lines` with what has arrived. False when no line is left. */
bool reader_next(reader *self, batch *lines);

/* Counts the last batch as not read after all. Only to report on: do not read on. */
void reader_take_back(reader *self, const batch *lines);

/* The whole lines that were read, but are in no batch yet. */
seen_item reader_leftover(const reader *self, const batch *lines);

#endif
