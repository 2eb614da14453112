/* A copy on disk of a large batch, from before its lines are recorded until they are printed.
 * SIGKILL leaves it behind, and recovery.h reads it. Offsets into the input would be cheaper, but a
 * pipe has none, and a file may be gone by the next run.
 *
 *   FOLDER/.seen-notes-UID/XXXXXX:  note_header, the table's heading, the lines
 *
 * Its writer holds an flock on it, so a note that can be locked has no writer. It is not synced:
 * it outlives a process, but perhaps not the host. */
#ifndef SEEN_CLI_PIPELINE_NOTE_H
#define SEEN_CLI_PIPELINE_NOTE_H

#include <limits.h>
#include <stdio.h>

#include "base/store.h"
#include "input/batch.h"
#include "input/records/table.h"

#define NOTE_MAGIC "seen-n1"

enum {
    UNNOTED_LINES = 8192 /* the most that a kill may cost without a note that names them */
};

typedef struct note_header {
    char magic[sizeof NOTE_MAGIC];
    uint64_t left; /* the last bytes of the lines, which are in doubt; 0 until the note is whole */
    uint64_t lines_size;
    uint64_t filter_id;
    phrase address; /* as shown, so with no password */
    uint32_t heading_size;
    char line_end;
    bool leases;
} note_header;

/* Start it zeroed. */
typedef struct note {
    FILE *file; /* NULL while there is none */
    char path[PATH_MAX];
    uint64_t left;
} note;

/* Gives the `path` of the notes' folder within the `index`th folder for saved lines. Returns an
 * errno if there is none that is ours alone. */
int note_folder(const settings *given, size_t index, bool create, char path[PATH_MAX]);

/* False if no folder has room for it. */
bool note_write(note *self, const store *target, bool leases, const batch *lines,
                const heading *over);

/* The next lines, `part`, have been printed. */
void note_advance(note *self, const batch *part);

void note_remove(note *self);

#endif
