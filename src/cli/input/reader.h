/* Reads the command's input, and gathers its lines and their keys into batches. This is the way
 * into src/cli/input:
 *
 *   stream       gives the text of each file, unpacked (formats) and in UTF-8
 *   reader       cuts the text into lines or, with --field, has a parser cut it into records:
 *     table        rows of CSV and TSV (layout, cells), and of drawn tables (drawn_table, border)
 *     json_lines   lines of JSON
 *   keys         makes the key that the filter is asked about (hashes)
 *   batch        holds the lines, the keys and the answers of one call to the filter
 *   rejects      counts and reports bad lines */
#ifndef SEEN_CLI_INPUT_READER_H
#define SEEN_CLI_INPUT_READER_H

#include "input/batch.h"
#include "input/rejects.h"
#include "input/stream.h"
#include "input/table.h"

/* What a CR with no LF after it means in the current file. */
typedef enum cr_meaning {
    CR_UNDECIDED,
    CR_IS_TEXT,
    CR_ENDS_LINE
} cr_meaning;

typedef struct reader {
    const settings *settings;
    const seen_info *filter; /* For its type, which is unknown until the filter has been opened. */
    rejects *rejects;
    stream input;
    table table;
    record record;
    bool failed; /* There was a signal, or an error that has been reported. */

    /* The "next line" is the first line that is in no batch yet. These three are offsets into the
     * batch's text, and start <= searched <= end. */
    size_t start;          /* of the next line */
    size_t searched;       /* The next line has no line end before this offset. */
    size_t end;            /* of the text that has been read */
    position next;         /* The file and the number of the next line. */
    bool next_is_too_long; /* The next line has been rejected, and is dropped as it arrives. */
    bool next_needs_new_batch;

    /* The rest is about the current file. */
    cr_meaning lone_cr;
    char last_byte;      /* with CR_ENDS_LINE: the last byte that was read, before conversion */
    bool has_warned;     /* of mixed line ends */
    bool batch_has_file; /* The batch has a line_range for this file. */
    bool is_past_header; /* In a list of hashes, the first item has come. */
} reader;

/* Makes a reader. Then call source_init on its `input.files`. */
reader reader_for(const settings *given, const seen_info *filter, rejects *bad_lines);
void reader_close(reader *self);

/* Waits for a line, and fills `lines` with what has arrived. Returns false when no line is left. */
bool reader_next(reader *self, batch *lines);

/* Moves the reader's position back to the first of `lines`, so that a report can say where the
 * work stopped. Do not read on afterwards. */
void reader_take_back(reader *self, const batch *lines);

/* Returns the whole lines that have been read, but are in no batch yet. */
seen_item reader_leftover(const reader *self, const batch *lines);

/* Passes the same lines to `take`, and may be called in the middle of reader_next. If the meaning
 * of a lone CR is still undecided, lines end as they would if no more input came. */
void reader_each_waiting_line(const reader *self, const batch *lines, text_fn take, void *context);

#endif
