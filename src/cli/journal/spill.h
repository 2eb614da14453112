/* A spill file holds lines that would otherwise be lost. The user docs call them saved lines.
 *
 * The file is named seen-KIND-XXXXXX.txt. It is created when the first such line comes, in the
 * first of these folders that has room: --save-dir, the working folder, $TMPDIR, /var/tmp and /tmp.
 * When a folder fills up, the lines continue in a new file in the next folder, and at last on
 * standard error. A message names each file. */
#ifndef SEEN_CLI_JOURNAL_SPILL_H
#define SEEN_CLI_JOURNAL_SPILL_H

#include <limits.h>

#include "base/settings.h"
#include "input/table.h"

enum {
    SPILL_FOLDERS = 5,
    FIRST_TEMPORARY_FOLDER = 2 /* from this index on, the folders are the same for every run */
};

typedef struct spill_file {
    const settings *settings;
    const char *kind;         /* the word in the file's name */
    const char *description;  /* completes the message "saved 3 lines ... to PATH" */
    const heading *heading;   /* if set, each file starts with this header row, for --field */
    unsigned heading_version; /* the version of the header row that the open file starts with */
    int fd;                   /* -1 while no file is open */
    size_t next_folder;       /* the index of the folder to try for the next file */
    bool uses_stderr;         /* no folder has room, and a message has said so */
    char path[PATH_MAX];
    uint64_t unreported_lines; /* the lines written since a message last named the file */
} spill_file;

/* Returns whether --save-dir, if it was given, can be written. Prints the reason if it cannot. */
bool spill_check_save_dir(const settings *given);

/* Gives the absolute path of the folder at `index` in the list above. Returns false if that folder
 * is not set or does not exist. */
bool spill_folder(const settings *given, size_t index, char path[PATH_MAX]);

/* Prepares a spill file, and creates nothing yet. */
spill_file spill_for(const settings *given, const char *kind, const char *description);

/* Saves `text`, which must be whole lines. If no folder has room, they go to standard error. */
void spill_write(spill_file *self, const char *text, size_t size);

/* If lines were written since the last report, syncs the file, names it in a message, and returns
 * true. */
bool spill_report(spill_file *self);

/* Reports the file, and closes it. */
void spill_close(spill_file *self);

/* ---- Writing whole lines, for spill files and for standard output ---- */

typedef struct write_result {
    int error;    /* an errno, or 0; EINTR means that a stop signal has come */
    size_t whole; /* the bytes that were written as whole lines */
    size_t torn;  /* the bytes of a partial line that were written after the whole lines */
} write_result;

/* Writes all of `text`, and waits if `fd` does not block. After an error, a regular file is
 * truncated to its last whole line where that is safe, and `torn` is then 0. */
write_result write_lines(int fd, const char *text, size_t size, char line_end);

#endif
