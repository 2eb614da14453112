/* This header gives the layout of a journal's file, and says where the file lies. Both the writer
 * and the recovery depend on it. journal.h explains what the journal is for.
 *
 *   FOLDER/.seen-notes-UID/XXXXXX         a journal_header, and then the text of its sections
 *   TEMP/.seen-notes-UID/XXXXXX.link      a symbolic link to that file
 *
 * FOLDER is the first folder for spill files that can be written, because in a container that is
 * the folder on a volume. The link lets a run that starts in another working folder find the file.
 * The writer holds an flock on the file, so a file that can be locked has no living writer. */
#ifndef SEEN_CLI_JOURNAL_FILE_H
#define SEEN_CLI_JOURNAL_FILE_H

#include <stdatomic.h>

#include "base/filter.h"
#include "journal/spill.h"

#define JOURNAL_MAGIC "seen-j1"
#define JOURNAL_FOLDER_PREFIX "/.seen-notes-"

enum {
    /* After the folders for spill files comes /dev/shm, which a read-only container may write. */
    JOURNAL_FOLDERS = SPILL_FOLDERS + 1,
    /* This much of the file is mapped: room for a small batch and for its replacement. */
    JOURNAL_MAPPED_SIZE = 1 << 20
};

/* The values are stored, as indexes into `sections`. */
typedef enum journal_section {
    JOURNAL_HEADING,   /* the header row of a table */
    JOURNAL_IN_PIPE,   /* printed lines that the reader of the output may not have read yet */
    JOURNAL_POSTPONED, /* lines that wait for a master of a Cluster that is down */
    JOURNAL_SENT,      /* lines that the store may have recorded or leased, and that are not done */
    JOURNAL_UNSENT,    /* lines that were read from a pipe, and have not changed the store */
    JOURNAL_SECTIONS
} journal_section;

/* A section's text lies between these offsets in the file. */
typedef struct journal_range {
    uint32_t start;
    uint32_t end;
} journal_range;

typedef struct journal_header {
    char magic[sizeof JOURNAL_MAGIC];
    _Alignas(uint64_t) _Atomic journal_range sections[JOURNAL_SECTIONS];
    _Atomic uint64_t omitted_lines; /* the size of a batch that was counted instead of copied */
    uint64_t filter_id;
    char command[16]; /* the writer's command, such as "dedup" */
    char line_end;
    message address; /* the filter's address, as journal_address gives it */
} journal_header;

/* This is the writer's handle on the file. Start it zeroed. */
typedef struct journal_file {
    journal_header *header; /* the mapped start of the file, or NULL if there is no file */
    int fd;
    uint64_t size;
    size_t next_folder; /* the index of the folder in which journal_file_create starts to try */
    char path[PATH_MAX];
    char link[PATH_MAX]; /* empty if there is no link */
} journal_file;

/* Gives the `path` of this user's .seen-notes-UID within the folder at `index`, which is below
 * JOURNAL_FOLDERS. Returns 0, or an errno if it is missing or belongs to another user. */
int journal_folder(const settings *given, size_t index, bool create, char path[PATH_MAX]);

/* Returns the filter's address with no password, in a form that is the same from any working
 * folder. */
message journal_address(const cli_filter *target);

/* Creates, locks and maps a file with empty sections. Returns false if no folder allows that. */
bool journal_file_create(journal_file *self, const cli_filter *target);

/* Deletes the file and its link, if there is a file. */
void journal_file_delete(journal_file *self);

#endif
