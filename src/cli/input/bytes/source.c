#include "input/bytes/source.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/signals.h"
#include "input/bytes/signature.h"

static bool is_standard_input(const char *path) {
    return strcmp(path, "-") == 0;
}

static const char *name_of(const char *path) {
    return is_standard_input(path) ? "stdin" : path;
}

static void say_unreadable(const char *name, int error) {
    if (signals_stop() == 0) {
        say("cannot read %s: %s", shown(name).text, strerror(error));
    }
}

/* Returns an errno. It opens nothing: that would disturb the writer of a named pipe. */
static int examine(const char *path, struct stat *file) {
    bool readable = is_standard_input(path)
                        ? fstat(STDIN_FILENO, file) == 0
                        : stat(path, file) == 0 && faccessat(AT_FDCWD, path, R_OK, AT_EACCESS) == 0;
    if (!readable) {
        return errno;
    }
    return S_ISDIR(file->st_mode) ? EISDIR : 0;
}

static bool is_standard_output(const struct stat *file) {
    struct stat output;
    return S_ISREG(file->st_mode) && fstat(STDOUT_FILENO, &output) == 0 &&
           output.st_dev == file->st_dev && output.st_ino == file->st_ino;
}

/* For a regular file. Any other is found out when its turn comes. */
static bool is_refused(const char *path, char line_end) {
    char start[SIGNATURE_SAMPLE];
    int fd = is_standard_input(path) ? -1 : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return false;
    }
    ssize_t got = pread(fd, start, sizeof start, 0);
    close(fd);
    return got > 0 &&
           signature_refuses(signature_of_file(path, start, (size_t)got, line_end), path);
}

exit_status source_init(source *self, char *const *paths, size_t path_count, bool prints) {
    static char *const standard_input[] = {"-"};
    *self = (source){.paths = path_count > 0 ? paths : standard_input,
                     .path_count = path_count > 0 ? path_count : 1,
                     .fd = -1,
                     .line_end = self->line_end,
                     .regular = true};
    for (size_t i = 0; i < self->path_count; i++) {
        struct stat file = {0};
        int error = examine(self->paths[i], &file);
        if (error != 0) {
            say_unreadable(name_of(self->paths[i]), error);
            return EXIT_FAILED;
        }
        if (prints && is_standard_output(&file)) {
            say("%s is both an input and the output", name_of(self->paths[i]));
            return EXIT_USAGE;
        }
        if (S_ISREG(file.st_mode) && is_refused(self->paths[i], self->line_end)) {
            return EXIT_FAILED;
        }
        self->regular = self->regular && S_ISREG(file.st_mode);
        self->size += (uint64_t)file.st_size;
    }
    return EXIT_DONE;
}

void source_close(source *self) {
    if (self->fd > STDIN_FILENO) {
        close(self->fd);
    }
    self->fd = -1;
}

bool source_open_next(source *self) {
    const char *path = *self->paths++;
    self->path_count--;
    self->name = name_of(path);
    self->fd = is_standard_input(path) ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
    if (self->fd < 0) {
        say_unreadable(self->name, errno);
        return false;
    }
    posix_fadvise(self->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    return true;
}

bool source_is_ready(const source *self, uint64_t wait_us) {
    if (self->regular || self->fd < 0) {
        return self->regular; /* opening a named pipe waits for its writer */
    }
    struct pollfd input = {.fd = self->fd, .events = POLLIN};
    struct timespec wait = {(time_t)(wait_us / 1000000), (long)(wait_us % 1000000) * 1000};
    return ppoll(&input, 1, &wait, NULL) > 0;
}

ssize_t source_read(source *self, char *buffer, size_t size) {
    while (signals_stop() == 0 &&
           (self->await == NULL || self->await(self->await_context, self->fd))) {
        ssize_t got = read(self->fd, buffer, size);
        if (got == 0) {
            source_close(self);
        }
        if (got >= 0) {
            self->done += (uint64_t)got;
            return got;
        }
        if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = self->fd, .events = POLLIN}, 1, -1);
        } else if (errno != EINTR) {
            say_unreadable(self->name, errno);
            break;
        }
    }
    return -1;
}

uint64_t source_unread(const source *self) {
    return self->regular && self->size > self->done ? self->size - self->done : 0;
}
