/* A file for lines that would otherwise be lost. It is made when the first such line comes, in the
 * first folder that has room: --save-dir, the working folder, $TMPDIR, /var/tmp, /tmp. */
#ifndef SEEN_CLI_PIPELINE_RESCUE_H
#define SEEN_CLI_PIPELINE_RESCUE_H

#include <limits.h>

#include "base/settings.h"
#include "input/records/table.h"

enum {
    RESCUE_FOLDERS = 5,
    FIRST_TEMPORARY_FOLDER = 2 /* those from here on are the same from any working folder */
};

typedef struct rescue {
    const settings *settings;
    const char *kind;       /* a word for the file's name */
    const char *meaning;    /* what such lines are, for the message */
    const heading *heading; /* if set, each file starts with it, so that --field can read it */
    unsigned edition;       /* of the heading in this file */
    int fd;
    size_t next_folder;
    char path[PATH_MAX];
    uint64_t unreported; /* lines */
} rescue;

/* Checks --save-dir, and says what is wrong with it. */
bool rescue_can_save(const settings *given);

/* The full path of the `index`th of those folders. False if there is no such folder. */
bool rescue_folder(const settings *given, size_t index, char path[PATH_MAX]);

rescue rescue_for(const settings *given, const char *kind, const char *meaning);

/* Saves whole lines. This is a text_fn, whose context is the rescue. */
void rescue_save(void *context, const char *text, size_t size);

/* If lines were saved since the last report, makes them durable and names the file. */
void rescue_report(rescue *self);

/* Reports too. */
void rescue_close(rescue *self);

#endif
