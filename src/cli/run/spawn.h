/* From the user's command and a line to a running process. */
#ifndef SEEN_CLI_RUN_SPAWN_H
#define SEEN_CLI_RUN_SPAWN_H

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum {
    MAX_ARGUMENT_SIZE = (128 << 10) - 1 /* what Linux passes in one argument */
};

typedef struct job_template {
    char *const *words; /* the program, and its arguments */
    size_t word_count;
} job_template;

bool has_placeholder(const char *word);

/* Starts the job for `line` in a process group of its own, with `mask` as its signal mask. Returns
 * its id, or -1 and sets errno. Only for a process with one thread. */
pid_t spawn_job(const job_template *form, const char *line, const sigset_t *mask);

#endif
