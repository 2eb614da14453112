/* Keeps the journal in step with the batch loop, as lines are read, sent and printed. */
#ifndef SEEN_CLI_PIPELINE_BATCH_JOURNAL_H
#define SEEN_CLI_PIPELINE_BATCH_JOURNAL_H

#include "input/reader.h"
#include "pipeline/journal.h"

/* Set the first four fields. */
typedef struct batch_journal {
    journal *journal;
    const reader *reader;
    const batch *lines; /* the reader's batch */
    bool copies_large;  /* otherwise a large batch is only counted */
    bool has_start;     /* the journal holds the start of the batch that is being gathered */
} batch_journal;

/* Call between the reads of a batch that has lines already. */
void batch_journal_gather(batch_journal *self);

/* Call before the batch is sent. False if the journal has no room for it. */
bool batch_journal_send(batch_journal *self);

/* Makes the rows of `part` that have one of these answers the lines that count as sent. */
bool batch_journal_keep(batch_journal *self, const batch *part, answer_set answers);

/* The next rows of those, `part`, have been printed or need not be. */
void batch_journal_advance(batch_journal *self, const batch *part);

/* Every line that was sent has been dealt with. */
void batch_journal_finish(batch_journal *self);

#endif
