/* This file writes spill files, which spill.h describes, so that each ends on a whole line. */
#include "journal/spill.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/message.h"
#include "base/signals.h"
#include "input/formats.h"
#include "input/text.h"

/* ---- Writing whole lines ---- */

/* Removes the last `size` bytes that were written to a regular file. It refuses if anything follows
 * those bytes, because another process may be appending to the same file. */
static bool truncate_last_bytes(int fd, size_t size) {
    struct stat file;
    off_t end = lseek(fd, 0, SEEK_CUR);
    return fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_size == end &&
           ftruncate(fd, end - (off_t)size) == 0 && lseek(fd, end - (off_t)size, SEEK_SET) >= 0;
}

write_result write_lines(int fd, const char *text, size_t size, char line_end) {
    size_t done = 0;
    while (done < size) {
        ssize_t wrote = write(fd, text + done, size - done);
        int error = errno;
        if (wrote >= 0) {
            done += (size_t)wrote;
        } else if ((error == EAGAIN || error == EINTR) && signals_received() == 0) {
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        } else {
            write_result result = {.error = error == EAGAIN ? EINTR : error,
                                   .whole = whole_lines_size(text, done, line_end)};
            if (done > result.whole && !truncate_last_bytes(fd, done - result.whole)) {
                result.torn = done - result.whole;
            }
            return result;
        }
    }
    return (write_result){.whole = size};
}

/* ---- Folders ---- */

bool spill_check_save_dir(const settings *given) {
    if (given->save_dir != NULL &&
        access(message_of("%s/.", given->save_dir).text, W_OK | X_OK) != 0) {
        say("cannot save lines in %s: %s", redacted(given->save_dir).text, strerror(errno));
        return false;
    }
    return true;
}

bool spill_folder(const settings *given, size_t index, char path[PATH_MAX]) {
    const char *names[SPILL_FOLDERS] = {given->save_dir, ".", getenv("TMPDIR"), "/var/tmp", "/tmp"};
    return names[index] != NULL && realpath(names[index], path) != NULL;
}

/* ---- Spill files ---- */

spill_file spill_for(const settings *given, const char *kind, const char *description) {
    return (spill_file){.settings = given, .kind = kind, .description = description, .fd = -1};
}

/* Creates a file in the next folder that allows it. Returns false when no folder is left. */
static bool create_in_next_folder(spill_file *self) {
    while (self->fd < 0 && self->next_folder < SPILL_FOLDERS) {
        char folder[PATH_MAX];
        if (spill_folder(self->settings, self->next_folder++, folder) &&
            snprintf(self->path, sizeof self->path, "%s/seen-%s-XXXXXX.txt", folder, self->kind) <
                (int)sizeof self->path) {
            self->fd = mkostemps(self->path, sizeof ".txt" - 1, O_CLOEXEC);
        }
    }
    return self->fd >= 0;
}

/* Starts a new file so that the same options will read its lines back unchanged. Rows need their
 * header row. A first line that happens to start like a compressed file or a byte order mark needs
 * a real byte order mark before it. `text` is the first lines to save. Returns an errno, or 0. */
static int write_preface(spill_file *self, const char *text, size_t size) {
    char line_end = self->settings->line_end;
    self->heading_version = self->heading != NULL ? self->heading->version : 0;
    if (self->heading_version > 0) {
        return write_lines(self->fd, self->heading->row.text, self->heading->row.size, line_end)
            .error;
    }
    if (line_end == '\n' && signature_of(text, size, line_end) != NULL) {
        return write_lines(self->fd, UTF8_BOM, strlen(UTF8_BOM), line_end).error;
    }
    return 0;
}

/* Writes as many lines as the open file takes, and returns their size. A file that takes no more is
 * closed, and a new file that takes no line at all is deleted. */
static size_t write_to_open_file(spill_file *self, const char *text, size_t size, bool is_new) {
    char line_end = self->settings->line_end;
    write_result result = {.error = is_new ? write_preface(self, text, size) : 0};
    if (result.error == 0) {
        result = write_lines(self->fd, text, size, line_end);
    }
    self->unreported_lines += count_bytes(text, result.whole, line_end);
    if (result.error != 0) {
        if (is_new && result.whole == 0) {
            unlink(self->path);
        }
        spill_close(self);
    }
    return result.whole;
}

static void write_to_stderr(spill_file *self, const char *text, size_t size) {
    if (!self->uses_stderr) {
        say("no folder has room for the lines %s, so they follow here", self->description);
        self->uses_stderr = true;
    }
    write_lines(STDERR_FILENO, text, size, self->settings->line_end);
}

void spill_write(spill_file *self, const char *text, size_t size) {
    if (size > 0 && self->fd >= 0 && self->heading != NULL &&
        self->heading->version != self->heading_version) {
        /* Rows under a different header row need a new file, which may be in the same folder. */
        spill_close(self);
        self->next_folder--;
    }
    while (size > 0) {
        bool is_new = self->fd < 0;
        if (is_new && !create_in_next_folder(self)) {
            write_to_stderr(self, text, size);
            return;
        }
        size_t written = write_to_open_file(self, text, size, is_new);
        text += written;
        size -= written;
    }
}

bool spill_report(spill_file *self) {
    if (self->unreported_lines == 0) {
        return false;
    }
    fdatasync(self->fd);
    say("saved %s %s to %s", format_counted(self->unreported_lines, "line").text, self->description,
        self->path);
    self->unreported_lines = 0;
    return true;
}

void spill_close(spill_file *self) {
    if (self->fd >= 0) {
        spill_report(self);
        close(self->fd);
        self->fd = -1;
    }
}
