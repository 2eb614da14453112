/* The line feeder fills the pool's free slots with the unseen lines of standard input.
 *
 * It first checks a whole batch, which weeds out the seen lines in one call. Each line that is left
 * is a candidate. The feeder claims candidates only as slots come free, so that it never holds a
 * lease on a line that another worker could be running.
 *
 * While one master of a Cluster is down, the candidates that cannot be claimed wait in a backlog.
 * When the outage is over, the feeder works through the backlog as it does through a batch.
 *
 * In a warm stop the feeder saves its candidates instead of claiming them. It does the same with
 * the lines that are waiting in the pipe, and then closes the pipe, so that the writer can tell. */
#ifndef SEEN_CLI_RUN_LINE_FEEDER_H
#define SEEN_CLI_RUN_LINE_FEEDER_H

#include "input/reader.h"
#include "pipeline/backlog.h"
#include "run/pool.h"

typedef struct line_feeder {
    const settings *settings;
    job_pool *pool;
    reader reader;
    rejects rejects;
    batch input;    /* the batch that the reader gave last */
    char delimiter; /* the delimiter of its rows, or 0 if they have only one column */

    batch lines;         /* the lines being fed: a view of `input`, or of a part of the backlog */
    size_t next;         /* the first row of `lines` that is not yet dealt with */
    size_t unsent_start; /* the offset in the text of `input` at which JOURNAL_UNSENT starts */

    batch claim;        /* the keys and answers of the claim that is under way, if there is one */
    size_t *claim_rows; /* the row of `lines` that each of those keys is from */
    void *refused_keys; /* a tsearch() tree of the keys that the store has just refused to lease */

    backlog backlog;
    size_t backlog_taken; /* how many lines of the backlog have been taken into `lines` */

    /* In a warm stop, how many bytes of the input are read in all; UINT64_MAX until then. */
    uint64_t input_limit;
} line_feeder;

/* This cannot fail, and does not yet use `pool`. Follow it with source_init on the reader's files,
 * and with line_feeder_allocate, which returns false, after a message, when out of memory. */
void line_feeder_init(line_feeder *self, const settings *given, job_pool *pool);
bool line_feeder_allocate(line_feeder *self);
void line_feeder_free(line_feeder *self);

/* Returns once every line has been skipped or has had its job started, or the run is stopping. */
void line_feeder_run(line_feeder *self);

/* Spills, as unfinished, the lines that were read and have had no job. If `answers_are_valid`, it
 * leaves out the lines of the batch that the check found to be seen. */
void line_feeder_spill_rest(line_feeder *self, bool answers_are_valid);

#endif
