/* The journal makes sure that a command loses no line without telling the user, however it ends.
 *
 * A line is at risk once it has been read from a pipe, which cannot be read again, or once the
 * filter has recorded it, since it will never be new again. The journal has two parts for such
 * lines. Its file holds every line that is at risk right now, in case of SIGKILL. Its spill files,
 * one for each spill_kind, are where the user gets the lines that the command could not deal with.
 *
 * What is written when. The file has a section for each stage of a line:
 *
 *   JOURNAL_UNSENT     from the read() that takes the line from a pipe, until it is sent
 *   JOURNAL_SENT       from just before the call to the store, until the line is printed or needs
 *                      no printing; in `seen run`, for as long as the line has a job's slot
 *   JOURNAL_POSTPONED  while the line waits in the backlog for a master that is down
 *   JOURNAL_IN_PIPE    from the write() into the output pipe, until the reader has taken the line
 *
 * A line enters its next section before it leaves the last, so a kill may name a line twice but
 * never misses it. The file holds the lines themselves and not offsets into the input, because a
 * pipe has no offsets, and an input file may be gone by the next run.
 *
 * Where saved lines go. A command that cannot finish a line, as after a signal, a full disk or a
 * lost reply, passes the line to journal_spill. At an early end, spilled lines stay in their
 * sections too, until journal_close has named the spill files in messages. Only then does it delete
 * the journal's file. So a run that ends by itself leaves no such file.
 *
 * What a kill leaves. The journal's file stays behind, unlocked, and it is valid at whatever
 * instant the kill came. It is never synced, so it may not outlast a crash of the host.
 *
 * How the next run recovers. journal_recover finds the files of dead runs, and finishes what those
 * runs would have done: it spills each section, names the spill files, and deletes the file. */
#ifndef SEEN_CLI_JOURNAL_JOURNAL_H
#define SEEN_CLI_JOURNAL_JOURNAL_H

#include "input/reader.h"
#include "journal/file.h"
#include "journal/spill.h"

/* Each kind of saved line has its own remedy, and so its own file. See docs/command.md. */
typedef enum spill_kind {
    SPILL_UNDELIVERED, /* recorded as new, or claimed, but not received by the output's reader */
    SPILL_UNANSWERED,  /* sent to the store, which may or may not have recorded them */
    SPILL_SKIPPED,     /* surely not recorded or queued */
    SPILL_UNRECORDED,  /* their jobs succeeded, but the store could not be told */
    SPILL_UNFINISHED,  /* their jobs were stopped, or never started */
    SPILL_KINDS
} spill_kind;

/* A batch is large, with over SMALL_BATCH_LINES, only when a list is replayed at full speed.
 * Copying large batches would slow `add` by a fifth, and adding the list again loses nothing. So a
 * command that prints no lines only counts them, and the next run asks for the list again. */
typedef enum journal_mode {
    JOURNAL_COPIES_EVERY_BATCH,
    JOURNAL_COUNTS_LARGE_BATCHES
} journal_mode;

typedef struct journal {
    spill_file spills[SPILL_KINDS];
    const heading *heading;   /* the header row over the lines that are being read */
    const cli_filter *target; /* NULL unless journal_start was called */
    journal_mode mode;
    journal_file file;        /* created when the first lines are written */
    unsigned heading_version; /* the version of the header row in JOURNAL_HEADING */
    bool holds_batch_start;   /* JOURNAL_UNSENT has the start of the batch that is being gathered */
    bool warned_of_no_room;
} journal;

/* ---- Starting and ending ---- */

/* Makes the journal ready to spill. Each of the `descriptions` completes the message "saved 3 lines
 * ... to PATH", and may be NULL for a kind that the command never spills. */
void journal_init(journal *self, const settings *given, const heading *input_heading,
                  const char *const descriptions[SPILL_KINDS]);

/* Recovers each file that a killed run of this command left for this filter. Returns whether it
 * reported any lines. */
bool journal_recover(const cli_filter *target);

/* Turns on the journal's file. A command that can lose nothing by a kill does not call this, and
 * the functions for batches and sections then do nothing and succeed. */
void journal_start(journal *self, const cli_filter *target, journal_mode mode);

/* Names and closes the spill files, and then deletes the journal's file. */
void journal_close(journal *self);

/* ---- Saving lines for the user ---- */

/* Saves `text`, which must be whole lines. */
void journal_spill(journal *self, spill_kind kind, const char *text, size_t size);

/* Saves the rows of `lines` that have one of the `answers`. */
void journal_spill_rows(journal *self, spill_kind kind, const batch *lines, answer_set answers);

/* Names a spill file now, if it has lines that no message has named. Returns whether it had. */
bool journal_report_spill(journal *self, spill_kind kind);

/* ---- Following a batch from the input to the store ---- */

/* Call this before each read from a pipe. It puts all the lines that have been read and not sent in
 * JOURNAL_UNSENT. Even an empty batch may have such lines after it, which wait for later input to
 * show their form: the first lines that end in a lone CR, or a row with an open quote. */
void journal_before_read(journal *self, const reader *input, const batch *lines);

/* Call this just before the batch goes to the store. It puts the batch in JOURNAL_SENT, and returns
 * false if there is no room. */
bool journal_send_batch(journal *self, const reader *input, const batch *lines);

/* Call this once every line of the batch has been printed, spilled and reported, or postponed. */
void journal_finish_batch(journal *self);

/* ---- Changing one section ---- */

/* This passes the lines of `origin` to `take`. It must pass the same lines each time. */
typedef void (*lines_fn)(const void *origin, text_fn take, void *context);

/* These three replace the lines of a section. If there is no room, they leave the section as it
 * was, warn once, and return false. */
bool journal_write(journal *self, journal_section section, lines_fn lines, const void *origin);
bool journal_write_text(journal *self, journal_section section, const char *text, size_t size);
bool journal_write_rows(journal *self, journal_section section, const batch *lines);

/* Replaces JOURNAL_UNSENT with a batch, and with the lines that were read after it. */
bool journal_write_unsent(journal *self, const reader *input, const batch *lines);

/* Does what journal_write_text does, for a `text` that starts with what the section already holds.
 * Usually only the rest of `text` has to be copied. */
bool journal_extend(journal *self, journal_section section, const char *text, size_t size);

/* Removes the first `size` bytes from a section. */
void journal_drop(journal *self, journal_section section, size_t size);

/* Removes the rows of `lines` from a section, which must start with them. */
void journal_drop_rows(journal *self, journal_section section, const batch *lines);

void journal_clear(journal *self, journal_section section);

#endif
