#include "run/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "run/split.h"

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

/* A key that no variable can hold is left out, and its job still runs. */
static bool set_variables(const job_input *input) {
    char attempt[sizeof "4294967295"];
    (void)snprintf(attempt, sizeof attempt, "%" PRIu32, input->attempt);
    bool fits = strlen(input->key.data) == input->key.size &&
                strlen("SEEN_KEY=") + input->key.size <= MAX_ARGUMENT_SIZE;
    return (fits ? setenv("SEEN_KEY", input->key.data, 1) : unsetenv("SEEN_KEY")) == 0 &&
           setenv("SEEN_ATTEMPT", attempt, 1) == 0;
}

static size_t count_words(char *const *words) {
    size_t count = 0;
    while (words[count] != NULL) {
        count++;
    }
    return count;
}

/* Returns only on failure, with errno set. The caller then exits, which frees the arguments. */
static void execute(const job_template *form, const job_input *input) {
    static char *whole[2];
    static char **cells;
    static char **arguments;
    whole[0] = (char *)input->line.data;
    char delimiter = input->delimiter;
    if (delimiter == 0) {
        delimiter = form->delimiter;
    }
    cells = form->split ? split_row(input->line, input->key, delimiter, form->quote) : whole;
    if (cells == NULL || !set_variables(input)) {
        return;
    }
    size_t cell_count = count_words(cells);
    arguments = calloc((form->word_count + 1) * (cell_count + 1), sizeof *arguments);
    if (arguments == NULL) {
        return;
    }
    char **next = arguments;
    bool placed = false;
    for (size_t i = 0; i < form->word_count; i++) {
        placed = placed || has_placeholder(form->words[i]);
        if (strcmp(form->words[i], PLACEHOLDER) == 0) {
            next = mempcpy(next, cells, cell_count * sizeof *cells);
        } else if ((*next++ = fill_in(form->words[i], input->line.data)) == NULL) {
            return;
        }
    }
    if (!placed) {
        memcpy(next, cells, cell_count * sizeof *cells);
    }
    execvp(arguments[0], arguments);
}

/* Not posix_spawn, which cannot tie a child's life to its parent's. */
pid_t spawn_job(const job_template *form, const job_input *input, const sigset_t *mask) {
    if (strlen(input->line.data) != input->line.size) {
        errno = EILSEQ;
        return -1;
    }
    int complaint[2]; /* carries an errno, or closes when the program starts */
    if (pipe2(complaint, O_CLOEXEC) != 0) {
        return -1;
    }
    pid_t pid = fork();
    if (pid == 0) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sigprocmask(SIG_SETMASK, mask, NULL);
        execute(form, input);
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
