/* The journal: a file that always holds the lines which SIGKILL would lose at that moment. The next
 * run finds it and saves them; see recovery.h. It holds the lines themselves, and not offsets into
 * the input, because a pipe has no offsets, and a file may be gone by the next run.
 *
 *   FOLDER/.seen-notes-UID/XXXXXX:  a journal_header, and then the text of its sections
 *
 * A run makes one journal and reuses it for every batch. The start of the file is mapped, so that a
 * small batch costs a memcpy and no system call. New text is written where no section lies, and one
 * atomic store then points the section at it, so the file is valid at every instant.
 *
 * The writer holds an flock on the file, so a journal that can be locked has no writer. It is never
 * synced: it outlives a process, but perhaps not a crash of the host. */
#ifndef SEEN_CLI_PIPELINE_JOURNAL_H
#define SEEN_CLI_PIPELINE_JOURNAL_H

#include <stdatomic.h>

#include "base/filter.h"
#include "input/batch.h"
#include "pipeline/rescue.h"

#define JOURNAL_MAGIC "seen-j1"

enum {
    /* Those for saved lines, and then /dev/shm, which even a read-only container may write. */
    JOURNAL_FOLDERS = RESCUE_FOLDERS + 1
};

typedef enum journal_section {
    JOURNAL_HEADING,   /* the header row of a table */
    JOURNAL_IN_PIPE,   /* printed lines that the reader of the output may not have read yet */
    JOURNAL_POSTPONED, /* lines that wait for a master of a Cluster that is down */
    JOURNAL_SENT,      /* lines that the store may have recorded or leased, and that are not done */
    JOURNAL_UNSENT,    /* lines taken from a pipe, which have not changed the store */
    JOURNAL_SECTIONS
} journal_section;

/* Offsets in the file. */
typedef struct journal_range {
    uint32_t start;
    uint32_t end;
} journal_range;

typedef struct journal_header {
    char magic[sizeof JOURNAL_MAGIC];
    _Alignas(uint64_t) _Atomic journal_range sections[JOURNAL_SECTIONS];
    _Atomic uint64_t omitted; /* lines in hand that are only counted */
    uint64_t filter_id;
    char command[16];
    char line_end;
    message address; /* as journal_address gives it */
} journal_header;

typedef struct journal {
    const cli_filter *target; /* NULL if a kill can lose nothing: then every call does nothing */
    const heading *heading;
    unsigned edition;       /* of the heading in the file */
    journal_header *header; /* the mapping; NULL until the first lines come */
    int fd;
    size_t next_folder;
    uint64_t size; /* of the file */
    bool warned;   /* that there is no room */
    char path[PATH_MAX];
    char link[PATH_MAX]; /* a symbolic link to `path` in a temporary folder, or empty */
} journal;

/* The file is made when the first lines are written. A journal that is left zeroed writes none. */
static inline journal journal_for(const cli_filter *target, const heading *over) {
    return (journal){.target = target, .heading = over};
}

/* Gives the `path` of the journals' folder within the `index`th of JOURNAL_FOLDERS. Returns an
 * errno if there is none that is this user's alone. */
int journal_folder(const settings *given, size_t index, bool create, char path[PATH_MAX]);

/* The filter's address with no password, and the same from any working folder. */
message journal_address(const cli_filter *target);

/* Passes lines to `take`, and passes the same lines each time that it is called. */
typedef void (*lines_fn)(const void *origin, text_fn take, void *context);

/* Each of these replaces a section's lines. If there is no room, it leaves the section as it was,
 * warns once, and returns false. For journal_extend, `text` must start with what the section holds.
 */
bool journal_write(journal *self, journal_section section, lines_fn lines, const void *origin);
bool journal_write_text(journal *self, journal_section section, const char *text, size_t size);
bool journal_extend(journal *self, journal_section section, const char *text, size_t size);

/* Counts lines in hand that would cost too much to copy, so that their loss is still reported. */
void journal_set_omitted(journal *self, uint64_t lines);

/* Makes the first `size` bytes of `from` the content of `to`, without copying them. */
void journal_move(journal *self, journal_section from, journal_section to, size_t size);

/* Forgets the first `size` bytes of a section, or all of it. */
void journal_drop(journal *self, journal_section section, size_t size);
void journal_clear(journal *self, journal_section section);

/* Deletes the file. Call it once every line has been delivered, or saved and reported. */
void journal_close(journal *self);

#endif
