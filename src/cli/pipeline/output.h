/* The output prints lines on standard output. If the lines cannot be had again, as when `dedup` has
 * recorded them, each line either reaches the reader whole or is spilled as undelivered.
 *
 * A write() into a pipe does not deliver a line, because the reader may exit or be killed before it
 * reads that far. So the output keeps a copy of what the pipe may still hold, both in memory and in
 * the journal. To trim that copy is to ask the kernel how much is unread, and forget the rest. */
#ifndef SEEN_CLI_PIPELINE_OUTPUT_H
#define SEEN_CLI_PIPELINE_OUTPUT_H

#include "journal/journal.h"

/* This is the copy of the last lines written, which may still be in the pipe. */
typedef struct pipe_copy {
    bool is_kept; /* the output is a pipe, and its lines cannot be had again */
    char *text;
    size_t size;
    size_t capacity;
    uint64_t next_trim_ms;
    uint64_t trim_pause_ms;
} pipe_copy;

typedef struct output {
    journal *journal;
    bool lines_are_unique; /* they cannot be had again, so undelivered lines are spilled */
    bool has_reader;       /* it is a pipe, socket or terminal, whose reader may stall or go away */
    int error;             /* the errno that ended printing, or 0; EINTR means a stop signal */

    char line_end;
    const table *table;       /* the input's, which gives the header row and the form of the rows */
    unsigned heading_version; /* the version of the last header row that was printed */
    /* These two are copied from `table`, which the reader may change while the copy is trimmed on
     * another thread. */
    bool has_multiline_rows;
    dialect form;

    char *pending; /* short pieces of text are gathered here for one write() */
    size_t pending_size;
    char *selected; /* the lines to print from a small batch, joined; NULL until it is needed */
    size_t selected_size;
    bool follows_journal; /* JOURNAL_SENT holds exactly the text that is being printed */
    pipe_copy in_pipe;
} output;

/* Returns false, after a message, when out of memory. */
bool output_init(output *self, char line_end, const table *input_table, journal *lines_journal,
                 bool lines_are_unique);
void output_free(output *self);

/* SIGKILL can stop a write to a file in the middle of a line. If the output continues such a file,
 * this ends the cut line and says so. Otherwise the next line would be joined to it and lost. */
void output_end_cut_line(output *self);

/* Prints the table's header row, unless the same header row was printed last. */
void output_print_heading(output *self);

/* Prints the rows of `lines` whose answer is in `wanted`, and drops them from JOURNAL_SENT as it
 * goes. `present` is the set of all the answers in `lines`. */
void output_print(output *self, const batch *lines, answer_set wanted, answer_set present);

/* Put these two around a read that may block for long. Between them another thread trims the copy
 * of the pipe, so the main thread must not use the output or the journal. output_end_idle may also
 * be called when the output is not idle. */
void output_begin_idle(output *self);
void output_end_idle(void);

/* Call this last. If the reader has gone, it spills the lines that the reader left in the pipe. */
void output_finish(output *self);

#endif
