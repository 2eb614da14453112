/* Standard output, where every line is either delivered whole or handed to a rescue file. */
#ifndef SEEN_CLI_PIPELINE_OUTPUT_H
#define SEEN_CLI_PIPELINE_OUTPUT_H

#include "pipeline/journal.h"
#include "pipeline/rescue.h"

typedef struct output {
    rescue *rescue; /* NULL if the lines can be had again */
    journal *journal;
    bool advances_journal; /* the lines that are put are exactly its JOURNAL_SENT section */
    char line_end;
    const table *table; /* where the rows come from */
    unsigned edition;   /* of the last heading printed */
    bool has_reader;    /* a pipe, socket or terminal, whose other end may stall or go away */
    int error;          /* the errno that ended delivery, or 0 */

    char *pending; /* short runs of lines, gathered for one write */
    size_t pending_size;

    bool keeps_sent;
    char *sent; /* the last lines written, which may still be in the pipe */
    size_t sent_size;
    size_t sent_capacity;
    /* Copied from `table`, which the reader may change while another thread runs output_trim. */
    bool has_tall_rows;
    dialect form;
    uint64_t trim_at_ms; /* when to see how many of them have been read */
    uint64_t trim_pause_ms;
} output;

bool output_init(output *self, char line_end, const table *rows, rescue *undelivered,
                 journal *in_hand);
void output_free(output *self);

/* SIGKILL can stop a write to a file in the middle of a line. If the output continues such a file,
 * this ends that line and says so, or the next line would be joined to it and lost. */
void output_end_cut_line(output *self);

/* Prints the table's heading, if it is new. */
void output_heading(output *self);

/* Takes whole lines. This is a text_fn, whose context is the output. */
void output_put(void *context, const char *text, size_t size);
void output_flush(output *self);

/* Forgets the lines that have been read from the pipe, if that is due. Returns when to call again,
 * or UINT64_MAX if none is left there. This is an idle_fn, whose context is the output. */
uint64_t output_trim(void *context);

/* Call last: rescues what a reader that has gone left in the pipe. */
void output_finish(output *self);

#endif
