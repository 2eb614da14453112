/* Spawning turns the user's command and one line into a running process. No shell is involved. */
#ifndef SEEN_CLI_RUN_SPAWN_H
#define SEEN_CLI_RUN_SPAWN_H

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "base/settings.h"

enum {
    MAX_ARGUMENT_SIZE = (128 << 10) - 1 /* the most that Linux passes in one argument */
};

#define LINE_HOLDS_NUL "the line holds a NUL, which no argument can"
#define LINE_IS_TOO_LONG "the line is too long for an argument, which holds less than 128 KiB"

/* This is what one job is about. The line and the key may have any size and any bytes. */
typedef struct job_input {
    seen_item line;    /* without its line end */
    seen_item key;     /* for SEEN_KEY */
    uint32_t attempt;  /* for SEEN_ATTEMPT */
    uint64_t queue_id; /* of the filter whose queue has the task, or 0 without --queue */
    char delimiter;    /* what the line was cut at when it was read, or 0 if it was not a row */
} job_input;

/* Returns whether a word of the command contains {}, which stands for the line. */
bool has_placeholder(const char *word);

/* Starts the command that follows the address in `given`, in a process group of its own and with
 * `mask` as its signal mask. The line and the key must each be followed by a NUL, and the calling
 * process must have only one thread. `fail_path` is for SEEN_FAIL.
 *
 * Returns the job's pid, or returns -1 and sets errno. EILSEQ means that the line holds a NUL, and
 * E2BIG that it is too long. */
pid_t spawn_job(const settings *given, const job_input *input, const char *fail_path,
                const sigset_t *mask);

#endif
