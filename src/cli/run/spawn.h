/* From the user's command and a line to a running process. */
#ifndef SEEN_CLI_RUN_SPAWN_H
#define SEEN_CLI_RUN_SPAWN_H

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "base/settings.h"

enum {
    MAX_ARGUMENT_SIZE = (128 << 10) - 1 /* what Linux passes in one argument */
};

#define LINE_HOLDS_NUL "the line holds a NUL, which no argument can"

typedef struct job_template {
    char *const *words; /* the program, and its arguments */
    size_t word_count;
    bool split;
    char delimiter; /* as for split_row */
    quote_style quote;
} job_template;

/* What one job is about. Each text has at most MAX_ARGUMENT_SIZE bytes. */
typedef struct job_input {
    seen_item line; /* without its line end */
    seen_item key;
    uint32_t attempt;
    char delimiter; /* that the line was read with; 0 if it was not read as a row */
} job_input;

bool has_placeholder(const char *word);

/* Starts the job in a process group of its own, with `mask` as its signal mask. A NUL must follow
 * each text. Returns its id, or -1 and sets errno, to EILSEQ for a NUL within the line. Only for a
 * process with one thread. */
pid_t spawn_job(const job_template *form, const job_input *input, const sigset_t *mask);

#endif
