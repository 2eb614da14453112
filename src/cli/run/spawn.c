/* This file builds a job's arguments and environment, and starts its process.
 *
 * The line becomes one argument, or with --split one argument for each of its cells. Those
 * arguments take the place of each word of the command that is exactly {}. Within a longer word, {}
 * stands for the whole line. If the command has no {}, the arguments go at its end.
 *
 * The arguments are built in the forked child, which then executes the program or exits. So their
 * memory is never freed. */
#include "run/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/filter.h"
#include "input/cells.h"
#include "input/hashes.h"

#define PLACEHOLDER "{}"

/* ---- Splitting a line into cells, for --split ---- */

/* The NUL after the line serves as its line end, so that a cell may hold a newline. */
static cell_cursor cells_of_line(seen_item line, dialect form) {
    return cells_of((seen_item){line.data, line.size + 1}, form);
}

/* Returns whether `text` is the key, or the first of the key's fields, which tabs separate. */
static bool is_first_field_of_key(seen_item text, seen_item key) {
    return text.size <= key.size && memcmp(text.data, key.data, text.size) == 0 &&
           (text.size == key.size || ((const char *)key.data)[text.size] == '\t');
}

/* Returns whether `form` cuts the line into several cells, of which one is the key. `scratch` must
 * have room for the line. */
static bool makes_key_a_cell(seen_item line, seen_item key, dialect form, char *scratch) {
    cell_cursor cursor = cells_of_line(line, form);
    bool has_key = false;
    size_t count = 0;
    for (cell found; cells_next(&cursor, &found); count++) {
        seen_item text = found.escaped ? cell_unescaped(found, form, scratch) : found.text;
        if (is_first_field_of_key(text, key) || is_first_field_of_key(hash_trimmed(text), key)) {
            has_key = true;
        }
    }
    return has_key && count > 1;
}

/* The queue does not store the delimiter that a line was offered with. But a key that --field chose
 * is one of the cells, so this looks for a delimiter that makes it so. Failing that, the delimiter
 * is a tab if the line has one, and otherwise a space. */
static char infer_delimiter(seen_item line, seen_item key, quote_style quote, char *scratch) {
    for (const char *each = "\t,; |:=/\\!#$%&()*+-.<>?@[]^_`{}~"; *each != '\0'; each++) {
        if (makes_key_a_cell(line, key, (dialect){*each, '\0', quote}, scratch)) {
            return *each;
        }
    }
    return memchr(line.data, '\t', line.size) != NULL ? '\t' : ' ';
}

/* Returns the line's cells as a list that ends with NULL, or returns NULL when out of memory. */
static char **split_line(const settings *given, const job_input *input) {
    /* One block holds the pointers and then the text. Neither needs more than `most` elements. */
    size_t most = input->line.size + 2;
    char **cells = calloc(most, sizeof(char *) + sizeof(char));
    if (cells == NULL) {
        return NULL;
    }
    char *next_text = (char *)(cells + most);
    char delimiter = input->delimiter;
    if (delimiter == 0) {
        delimiter = given->delimiter;
    }
    if (delimiter == 0) {
        delimiter = infer_delimiter(input->line, input->key, given->quote, next_text);
    }
    dialect form = {delimiter, '\0', given->quote};
    cell_cursor cursor = cells_of_line(input->line, form);
    size_t count = 0;
    for (cell found; cells_next(&cursor, &found);) {
        seen_item text = found.escaped ? cell_unescaped(found, form, next_text) : found.text;
        if (delimiter == ' ' && count > 0 && text.data == cursor.end - 1) {
            break; /* spaces at the end of the line start no cell */
        }
        /* An unescaped cell is at `next_text` already, so the two may overlap. */
        cells[count++] = memmove(next_text, text.data, text.size);
        next_text[text.size] = '\0';
        next_text += text.size + 1;
    }
    return cells;
}

/* ---- The arguments and the environment ---- */

bool has_placeholder(const char *word) {
    return strstr(word, PLACEHOLDER) != NULL;
}

/* Returns a copy of `word` with `line` in place of each {}, or NULL when out of memory. */
static char *replace_placeholders(const char *word, const char *line) {
    char *result = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&result, &size);
    if (out == NULL) {
        return NULL;
    }
    bool written = true;
    for (const char *at = strstr(word, PLACEHOLDER); at != NULL; at = strstr(word, PLACEHOLDER)) {
        written = written && fprintf(out, "%.*s%s", (int)(at - word), word, line) >= 0;
        word = at + strlen(PLACEHOLDER);
    }
    written = written && fputs(word, out) >= 0;
    if (fclose(out) != 0 || !written) {
        free(result);
        return NULL;
    }
    return result;
}

/* The ids that this worker has inherited stay, since it may be the job of another queue. */
static bool add_queue_id(uint64_t id) {
    const char *outer = getenv(QUEUES_VARIABLE);
    message ids = message_of("%s%s%s", filter_id_text(id).text, outer != NULL ? "," : "",
                             outer != NULL ? outer : "");
    return id == 0 || setenv(QUEUES_VARIABLE, ids.text, 1) == 0;
}

/* Sets SEEN_KEY, SEEN_ATTEMPT, SEEN_FAIL and SEEN_QUEUES. A key that no variable can hold, because
 * it is too long or has a NUL, is left out, and its job still runs. */
static bool set_variables(const job_input *input, const char *fail_path) {
    char attempt[sizeof "4294967295"];
    (void)snprintf(attempt, sizeof attempt, "%" PRIu32, input->attempt);
    bool key_fits = strlen(input->key.data) == input->key.size &&
                    strlen("SEEN_KEY=") + input->key.size <= MAX_ARGUMENT_SIZE;
    int key_result = key_fits ? setenv("SEEN_KEY", input->key.data, 1) : unsetenv("SEEN_KEY");
    return key_result == 0 && setenv("SEEN_ATTEMPT", attempt, 1) == 0 &&
           setenv("SEEN_FAIL", fail_path, 1) == 0 && add_queue_id(input->queue_id);
}

static size_t count_words(char *const *words) {
    size_t count = 0;
    while (words[count] != NULL) {
        count++;
    }
    return count;
}

/* Replaces this process with the job's program. It returns only on failure, with errno set. The
 * pointers are static so that a leak checker does not count their memory as lost. */
static void execute(const settings *given, const job_input *input, const char *fail_path) {
    static char *whole_line[2];
    static char **cells;
    static char **arguments;
    whole_line[0] = (char *)input->line.data;
    cells = given->split ? split_line(given, input) : whole_line;
    if (cells == NULL || !set_variables(input, fail_path)) {
        return;
    }
    char *const *words = given->operands + 1;
    size_t word_count = given->operand_count - 1;
    size_t cell_count = count_words(cells);
    arguments = calloc((word_count + 1) * (cell_count + 1), sizeof *arguments);
    if (arguments == NULL) {
        return;
    }
    char **next = arguments;
    bool line_is_placed = false;
    for (size_t i = 0; i < word_count; i++) {
        line_is_placed = line_is_placed || has_placeholder(words[i]);
        if (strcmp(words[i], PLACEHOLDER) == 0) {
            next = mempcpy(next, cells, cell_count * sizeof *cells);
            continue;
        }
        *next = replace_placeholders(words[i], input->line.data);
        if (*next++ == NULL) {
            return;
        }
    }
    if (!line_is_placed) {
        memcpy(next, cells, cell_count * sizeof *cells);
    }
    execvp(arguments[0], arguments);
}

/* ---- The process ---- */

/* This uses fork() because posix_spawn cannot make a child die with its parent. */
pid_t spawn_job(const settings *given, const job_input *input, const char *fail_path,
                const sigset_t *mask) {
    if (strlen(input->line.data) != input->line.size) {
        errno = EILSEQ;
        return -1;
    }
    /* The child sends its errno through this pipe. If the program starts, the pipe just closes. */
    int error_pipe[2];
    if (pipe2(error_pipe, O_CLOEXEC) != 0) {
        return -1;
    }
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent) { /* the parent died before that could take effect */
            _exit(127);
        }
        sigprocmask(SIG_SETMASK, mask, NULL);
        execute(given, input, fail_path);
        int cause = errno;
        _exit(write(error_pipe[1], &cause, sizeof cause) > 0 ? 127 : 126);
    }
    int error = errno;
    close(error_pipe[1]);
    if (pid > 0 && read(error_pipe[0], &error, sizeof error) > 0) {
        pid = -1;
    }
    close(error_pipe[0]);
    errno = error;
    return pid;
}
