/* This file names, reads and parses the file of SEEN_FAIL, as fail_file.h describes. */
#include "run/fail_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "args/quantities.h"
#include "base/message.h"

#define BLANKS " \t\r\n"

/* A job may pass on a server's Retry-After, and the library refuses a delay that is too long. */
#define MAX_DELAY_MS ((uint64_t)365 * 24 * 3600 * 1000)

/* ---- In the supervisor ---- */

/* The path must be absolute, since a job may change its working folder. A container with a
 * read-only root can usually still write to /dev/shm. */
static const char *choose_folder(void) {
    const char *folders[] = {getenv("TMPDIR"), "/tmp", "/dev/shm"};
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++) {
        struct stat found;
        if (folders[i] != NULL && folders[i][0] == '/' && stat(folders[i], &found) == 0 &&
            S_ISDIR(found.st_mode) && access(folders[i], W_OK | X_OK) == 0) {
            return folders[i];
        }
    }
    return "/tmp"; /* only a job that writes its file finds out */
}

char *fail_file_make_path(void) {
    static const char *folder;
    if (folder == NULL) {
        folder = choose_folder();
    }
    uint64_t id = 0;
    char *path = NULL;
    bool is_made = getentropy(&id, sizeof id) == 0 &&
                   asprintf(&path, "%s/seen-fail-%016" PRIx64, folder, id) >= 0;
    return is_made ? path : NULL;
}

void fail_file_collect(const char *path, char text[FAIL_TEXT_SIZE]) {
    text[0] = '\0';
    struct stat file;
    if (lstat(path, &file) != 0) {
        return;
    }
    int fd = S_ISREG(file.st_mode) ? open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW) : -1;
    ssize_t size = fd >= 0 ? read(fd, text, FAIL_TEXT_SIZE - 1) : -1;
    if (size < 0) {
        size = snprintf(text, FAIL_TEXT_SIZE, "SEEN_FAIL is not a file that can be read");
    }
    for (ssize_t i = 0; i < size; i++) {
        if (text[i] == '\0') {
            text[i] = '?';
        }
    }
    text[size] = '\0';
    if (fd >= 0) {
        close(fd);
    }
    (void)remove(path);
}

/* ---- In the command ---- */

/* Returns the next word, and moves `*text` past it. */
static message take_word(const char **text) {
    const char *start = *text + strspn(*text, BLANKS);
    size_t size = strcspn(start, BLANKS);
    *text = start + size;
    return message_of("%.*s", (int)size, start);
}

static seen_item without_outer_blanks(const char *text) {
    text += strspn(text, BLANKS);
    size_t size = strlen(text);
    while (size > 0 && strchr(BLANKS, text[size - 1]) != NULL) {
        size--;
    }
    return (seen_item){text, size};
}

fail_request fail_file_parse(const char *text) {
    const char *rest = text;
    message order = take_word(&rest);
    if (strcmp(order.text, "give-up") == 0) {
        return (fail_request){.gives_up = true, .reason = without_outer_blanks(rest)};
    }
    bool asks_for_delay = strcmp(order.text, "retry-after") == 0;
    uint64_t delay_ms = 0;
    message delay = take_word(&rest);
    bool is_past = delay.text[0] == '-';
    if (asks_for_delay && parse_duration(delay.text + is_past, &delay_ms)) {
        return (fail_request){.delay_ms = is_past ? 1 : MAX(1, MIN(delay_ms, MAX_DELAY_MS)),
                              .reason = without_outer_blanks(rest)};
    }
    return (fail_request){.has_bad_duration = asks_for_delay, .reason = without_outer_blanks(text)};
}
