#include "run/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define PLACEHOLDER "{}"

bool has_placeholder(const char *word) {
    return strstr(word, PLACEHOLDER) != NULL;
}

/* Returns NULL when out of memory. */
static char *fill_in(const char *word, const char *line) {
    char *result = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&result, &size);
    if (out == NULL) {
        return NULL;
    }
    bool written = true;
    for (const char *at; (at = strstr(word, PLACEHOLDER)) != NULL;
         word = at + strlen(PLACEHOLDER)) {
        written = written && fprintf(out, "%.*s%s", (int)(at - word), word, line) >= 0;
    }
    written = written && fputs(word, out) >= 0;
    if (fclose(out) != 0 || !written) {
        free(result);
        return NULL;
    }
    return result;
}

/* Returns only on failure, with errno set. The caller then exits, which frees the arguments. */
static void execute(const job_template *form, const char *line) {
    static char **arguments;
    arguments = calloc(form->word_count + 2, sizeof *arguments);
    if (arguments == NULL) {
        return;
    }
    bool placed = false;
    for (size_t i = 0; i < form->word_count; i++) {
        placed = placed || has_placeholder(form->words[i]);
        arguments[i] = fill_in(form->words[i], line);
        if (arguments[i] == NULL) {
            return;
        }
    }
    arguments[form->word_count] = placed ? NULL : (char *)line;
    execvp(arguments[0], arguments);
}

/* Not posix_spawn, which cannot tie a child's life to its parent's. */
pid_t spawn_job(const job_template *form, const char *line, const sigset_t *mask) {
    int complaint[2]; /* carries an errno, or closes when the program starts */
    if (pipe2(complaint, O_CLOEXEC) != 0) {
        return -1;
    }
    pid_t pid = fork();
    if (pid == 0) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sigprocmask(SIG_SETMASK, mask, NULL);
        execute(form, line);
        int cause = errno;
        _exit(write(complaint[1], &cause, sizeof cause) > 0 ? 127 : 126);
    }
    int error = errno;
    close(complaint[1]);
    if (pid > 0 && read(complaint[0], &error, sizeof error) > 0) {
        pid = -1;
    }
    close(complaint[0]);
    errno = error;
    return pid;
}
