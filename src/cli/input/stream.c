/* Turns the input files into text. The bytes of a file pass through up to three steps:
 *
 *   read_file -> read_unpacked -> read_decoded
 *
 * The file's signature (formats.h) says which steps it needs. A compressed file has a second
 * signature at the start of its unpacked bytes. Plain text needs only the first step, and is read
 * straight into the caller's buffer. */
#include "input/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/signals.h"

/* ---- Checking the files before any is read ---- */

static bool is_standard_input(const char *path) {
    return strcmp(path, "-") == 0;
}

static const char *name_of(const char *path) {
    return is_standard_input(path) ? "stdin" : path;
}

static void say_unreadable(const char *name, int error) {
    if (signals_received() == 0) {
        say("cannot read %s: %s", redacted(name).text, strerror(error));
    }
}

/* Fills in `file`, and returns 0 if the file can be read, or else an errno. It does not open the
 * file, because that would disturb the writer of a named pipe. */
static int stat_readable(const char *path, struct stat *file) {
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

/* Looks at the start of a named regular file, and tells the user if its format cannot be read.
 * Standard input and pipes are checked only when their turn comes. */
static bool has_refused_format(const char *path, char line_end) {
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
        int error = stat_readable(self->paths[i], &file);
        if (error != 0) {
            say_unreadable(name_of(self->paths[i]), error);
            return EXIT_FAILED;
        }
        if (prints && is_standard_output(&file)) {
            say("%s is both an input and the output", name_of(self->paths[i]));
            return EXIT_USAGE;
        }
        if (S_ISREG(file.st_mode) && has_refused_format(self->paths[i], self->line_end)) {
            return EXIT_FAILED;
        }
        self->regular = self->regular && S_ISREG(file.st_mode);
        self->size += (uint64_t)file.st_size;
    }
    return EXIT_DONE;
}

uint64_t source_unread(const source *self) {
    return self->regular && self->size > self->done ? self->size - self->done : 0;
}

/* ---- Opening and closing ---- */

static void close_file(source *files) {
    if (files->fd > STDIN_FILENO) {
        close(files->fd);
    }
    files->fd = -1;
}

void stream_close(stream *self) {
    close_file(&self->files);
    unpacker_free(&self->unpacker);
    free(self->packed);
    if (self->decoder.encoding != NULL) {
        iconv_close(self->decoder.converter);
    }
    free(self->decoder.raw);
    *self = (stream){.files = self->files};
}

bool stream_open_next(stream *self) {
    stream_close(self);
    source *files = &self->files;
    const char *path = *files->paths++;
    files->path_count--;
    files->name = name_of(path);
    files->fd = is_standard_input(path) ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
    if (files->fd < 0) {
        say_unreadable(files->name, errno);
        return false;
    }
    posix_fadvise(files->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    return true;
}

bool stream_is_ready(const stream *self, uint64_t wait_us) {
    if (self->state == STREAM_FAILED || unpacker_has_more(&self->unpacker) || self->files.regular) {
        return true;
    }
    if (self->files.fd < 0) {
        return false; /* The next file may be a named pipe, and opening that waits for a writer. */
    }
    struct pollfd input = {.fd = self->files.fd, .events = POLLIN};
    struct timespec wait = {(time_t)(wait_us / 1000000), (long)(wait_us % 1000000) * 1000};
    return ppoll(&input, 1, &wait, NULL) > 0;
}

bool stream_has_more(const stream *self) {
    return unpacker_has_more(&self->unpacker) || source_unread(&self->files) > 0;
}

/* ---- The three steps. Each returns the number of bytes that it gives, or -1. ---- */

/* Waits for bytes of the current file. At the end of the file, it closes the file and returns 0. */
static ssize_t read_file(source *files, char *bytes, size_t room) {
    while (signals_received() == 0 &&
           (files->await == NULL || files->await(files->await_context, files->fd))) {
        ssize_t got = read(files->fd, bytes, room);
        if (got == 0) {
            close_file(files);
        }
        if (got >= 0) {
            files->done += (uint64_t)got;
            return got;
        }
        if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = files->fd, .events = POLLIN}, 1, -1);
        } else if (errno != EINTR) {
            say_unreadable(files->name, errno);
            break;
        }
    }
    return -1;
}

/* Gives the bytes of the file, unpacked if it is compressed. */
static ssize_t read_unpacked(stream *self, char *bytes, size_t room) {
    if (self->packed == NULL) {
        return read_file(&self->files, bytes, room);
    }
    if (signals_received() != 0) {
        return -1;
    }
    if (!unpacker_has_more(&self->unpacker)) {
        ssize_t got = read_file(&self->files, self->packed, READ_SIZE);
        if (got <= 0) {
            return got == 0 && unpacker_finish(&self->unpacker, self->files.name) ? 0 : -1;
        }
        self->unpacker.buffers = (codec_buffers){.in = self->packed, .in_size = (size_t)got};
    }
    return unpacker_read(&self->unpacker, self->files.name, bytes, room);
}

/* Converts the raw bytes into `text`. A character that a read has cut in two stays in `raw`. */
static ssize_t decode(decoder *self, char *text) {
    char *in = self->raw;
    char *out = text;
    size_t room = MAX_TEXT_SIZE;
    self->is_invalid =
        iconv(self->converter, &in, &self->raw_size, &out, &room) == SIZE_MAX && errno != EINVAL;
    self->offset += (uint64_t)(in - self->raw);
    memmove(self->raw, in, self->raw_size);
    return out - text;
}

/* Gives the text of a UTF-16 or UTF-32 file in UTF-8. Invalid bytes, or half a character at the end
 * of the file, are reported only once the text before them has been given. */
static ssize_t read_decoded(stream *self, char *text) {
    decoder *from = &self->decoder;
    if (!from->is_invalid) {
        ssize_t got = read_unpacked(self, from->raw + from->raw_size, READ_SIZE - from->raw_size);
        if (got < 0) {
            return -1;
        }
        from->raw_size += (size_t)got;
        if (stream_is_open(self) || from->raw_size == 0) {
            return decode(from, text);
        }
    }
    say("cannot read all of %s: it is not valid %s from byte %" PRIu64 " on",
        redacted(self->files.name).text, from->encoding, from->offset);
    return -1;
}

/* ---- The start of a file ---- */

/* Hands the `size` bytes that were read so far to a new unpacker. The stream is then at its start
 * again, because the unpacked bytes may have a signature too. */
static bool start_unpacking(stream *self, const signature *format, const char *bytes, size_t size) {
    if (self->packed != NULL) {
        say("cannot read %s: it is compressed twice; use: %s FILE | seen ...",
            redacted(self->files.name).text, unpacker_command(&self->unpacker));
        return false;
    }
    self->packed = malloc(READ_SIZE);
    if (self->packed == NULL) {
        say("out of memory");
        return false;
    }
    memcpy(self->packed, bytes, size);
    self->unpacker = (unpacker){format->codec, .buffers = {.in = self->packed, .in_size = size}};
    self->state = STREAM_AT_START;
    self->start_size = 0;
    return true;
}

/* `text` holds the `size` bytes that were read so far, which start with a byte-order mark. This
 * replaces them with their text in UTF-8, and returns the size of that. */
static ssize_t start_decoding(decoder *self, const signature *format, char *text, size_t size) {
    size -= format->size;
    if (strcmp(format->encoding, "UTF-8") == 0) {
        memmove(text, text + format->size, size);
        return (ssize_t)size;
    }
    *self = (decoder){.raw = malloc(READ_SIZE), .raw_size = size, .offset = format->size};
    self->converter = iconv_open("UTF-8", format->encoding);
    self->encoding = (intptr_t)self->converter != -1 ? format->encoding : NULL;
    if (self->raw == NULL || self->encoding == NULL) {
        say("cannot convert from %s: %s", format->encoding, strerror(errno));
        return -1;
    }
    memcpy(self->raw, text + format->size, size);
    return decode(self, text);
}

/* Gives no text until the first bytes show the format, and then sets up the steps for it. */
static ssize_t read_start(stream *self, char *text) {
    memcpy(text, self->start, self->start_size);
    ssize_t got = read_unpacked(self, text + self->start_size, READ_SIZE - self->start_size);
    if (got < 0) {
        return -1;
    }
    size_t size = self->start_size + (size_t)got;
    if (stream_is_open(self) && signature_needs_more(text, size, self->files.line_end)) {
        memcpy(self->start, text, size);
        self->start_size = size;
        return 0;
    }
    self->state = STREAM_READING;
    const signature *format = signature_of(text, size, self->files.line_end);
    if (format == NULL) {
        return (ssize_t)size;
    }
    if (signature_refuses(format, self->files.name)) {
        return -1;
    }
    if (format->codec != NULL) {
        return start_unpacking(self, format, text, size) ? 0 : -1;
    }
    return start_decoding(&self->decoder, format, text, size);
}

ssize_t stream_read(stream *self, char *text) {
    ssize_t got = -1;
    if (self->state == STREAM_AT_START) {
        got = read_start(self, text);
    } else if (self->state == STREAM_READING) {
        got = self->decoder.encoding != NULL ? read_decoded(self, text)
                                             : read_unpacked(self, text, READ_SIZE);
    }
    if (got < 0) {
        self->state = STREAM_FAILED;
    }
    return got;
}
