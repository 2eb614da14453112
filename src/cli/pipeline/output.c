#include "pipeline/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/message.h"
#include "base/signals.h"
#include "input/lines.h"
#include "pipeline/write.h"

enum {
    PENDING_CAPACITY = 128 << 10,
    WORTH_OWN_WRITE = 32 << 10, /* a longer run is written from where it lies */
    LEAST_SENT_CAPACITY = 32 << 10,
    FIRST_TRIM_MS = 10, /* the pause doubles while the reader takes nothing */
    LONGEST_TRIM_MS = 1000,
    DYING_READER_MS = 100 /* Ctrl-C reaches the reader too, but perhaps a little later */
};

bool output_init(output *self, char line_end, const table *rows, rescue *undelivered,
                 journal *in_hand) {
    struct stat file = {0};
    fstat(STDOUT_FILENO, &file);
    *self =
        (output){.rescue = undelivered, .journal = in_hand, .line_end = line_end, .table = rows};
    self->has_reader = S_ISFIFO(file.st_mode) || S_ISSOCK(file.st_mode) || isatty(STDOUT_FILENO);
    self->pending = malloc(PENDING_CAPACITY);
    self->keeps_sent = undelivered != NULL && S_ISFIFO(file.st_mode);
    if (self->pending == NULL) {
        say("out of memory");
        return false;
    }
    return true;
}

void output_free(output *self) {
    free(self->pending);
    free(self->sent);
}

/* A row that spans lines is never cut in two either. */
static size_t whole_size(const output *self, const char *text, size_t size) {
    return self->has_tall_rows ? whole_rows_size(text, size, self->form)
                               : whole_lines_size(text, size, self->line_end);
}

/* The start of the line that holds the last `size` bytes sent. */
static size_t start_of_last(const output *self, size_t size) {
    return whole_size(self, self->sent, self->sent_size - MIN(size, self->sent_size));
}

/* Keeps only what the pipe still holds. Its size is no guide: the reader may change that. Returns
 * whether any line had been read. */
static bool forget_read_lines(output *self) {
    int unread = 0;
    if (self->sent_size == 0 || ioctl(STDOUT_FILENO, FIONREAD, &unread) != 0) {
        return false;
    }
    size_t stale = start_of_last(self, (size_t)unread);
    if (stale > 0) {
        self->sent_size -= stale;
        memmove(self->sent, self->sent + stale, self->sent_size);
        journal_drop(self->journal, JOURNAL_IN_PIPE, stale);
    }
    return stale > 0;
}

uint64_t output_trim(void *context) {
    output *self = context;
    if (self->sent_size > 0 && clock_ms() >= self->trim_at_ms) {
        self->trim_pause_ms = forget_read_lines(self)
                                  ? FIRST_TRIM_MS
                                  : MIN(self->trim_pause_ms * 2 + FIRST_TRIM_MS, LONGEST_TRIM_MS);
        self->trim_at_ms = clock_ms() + self->trim_pause_ms;
    }
    return self->sent_size > 0 ? self->trim_at_ms : UINT64_MAX;
}

static bool make_room(output *self, size_t size) {
    if (!self->keeps_sent || self->sent_size + size <= self->sent_capacity) {
        return true;
    }
    forget_read_lines(self);
    size_t capacity = MAX(2 * self->sent_size + size, LEAST_SENT_CAPACITY);
    if (capacity > self->sent_capacity || capacity < self->sent_capacity / 4) {
        char *sent = realloc(self->sent, capacity);
        if (sent == NULL) {
            return false;
        }
        self->sent = sent;
        self->sent_capacity = capacity;
    }
    return true;
}

static void remember(output *self, const char *text, size_t size) {
    if (self->keeps_sent && size > 0) {
        memcpy(self->sent + self->sent_size, text, size);
        self->sent_size += size;
        journal_extend(self->journal, JOURNAL_IN_PIPE, self->sent, self->sent_size);
    }
}

/* The bytes that lie in a pipe that no one will read again. */
static size_t stranded_in_pipe(const output *self) {
    int unread = 0;
    struct pollfd pipe = {.fd = STDOUT_FILENO};
    if (self->sent_size == 0 || ioctl(STDOUT_FILENO, FIONREAD, &unread) != 0 || unread == 0) {
        return 0;
    }
    int waits = signals_stop() != 0 ? DYING_READER_MS / 10 : 0;
    while (poll(&pipe, 1, waits > 0 ? 10 : 0) <= 0) {
        if (waits-- == 0) {
            return 0;
        }
    }
    return ioctl(STDOUT_FILENO, FIONREAD, &unread) == 0 ? (size_t)unread : 0;
}

/* `torn` bytes of a line follow those in `sent`. */
static bool rescue_stranded(output *self, size_t torn) {
    size_t stranded = stranded_in_pipe(self);
    if (stranded > torn) {
        size_t start = start_of_last(self, stranded - torn);
        rescue_save(self->rescue, self->sent + start, self->sent_size - start);
    }
    self->sent_size = 0;
    return stranded > torn;
}

/* A pipe takes up to PIPE_BUF bytes whole or not at all. So a signal tears no line, and neither
 * does another worker that writes to the same pipe. */
static size_t next_piece(const output *self, const char *text, size_t size) {
    if (!self->has_reader || size <= PIPE_BUF) {
        return size;
    }
    size_t piece = whole_size(self, text, PIPE_BUF);
    if (piece == 0 && self->has_tall_rows) {
        return survey_row((seen_item){text, size}, self->form, 0).size;
    }
    return piece > 0 ? piece : first_line_size((seen_item){text, size}, self->line_end);
}

static void deliver(output *self, const char *text, size_t size) {
    self->has_tall_rows = self->table->has_tall_rows;
    self->form = self->table->layout.form;
    while (size > 0 && self->error == 0) {
        write_result result = {.error = EINTR};
        if (!self->has_reader || signals_stop() == 0) {
            size_t piece = next_piece(self, text, size);
            result = make_room(self, piece)
                         ? write_lines(STDOUT_FILENO, text, piece, self->line_end)
                         : (write_result){.error = ENOMEM};
        }
        if (result.error != 0) {
            size_t cut = result.whole - whole_size(self, text, result.whole);
            result = (write_result){result.error, result.whole - cut, result.torn + cut};
        }
        remember(self, text, result.whole);
        if (self->advances_journal) {
            journal_drop(self->journal, JOURNAL_SENT, result.whole);
        }
        text += result.whole;
        size -= result.whole;
        self->error = result.error;
        if (result.error != 0) {
            rescue_stranded(self, result.torn);
        }
    }
    if (self->rescue != NULL) {
        rescue_save(self->rescue, text, size);
    }
}

void output_flush(output *self) {
    deliver(self, self->pending, self->pending_size);
    self->pending_size = 0;
}

void output_end_cut_line(output *self) {
    struct stat file;
    if (fstat(STDOUT_FILENO, &file) != 0 || !S_ISREG(file.st_mode)) {
        return;
    }
    bool appends = (fcntl(STDOUT_FILENO, F_GETFL) & O_APPEND) != 0;
    off_t end = appends ? file.st_size : lseek(STDOUT_FILENO, 0, SEEK_CUR);
    int fd = open("/proc/self/fd/1", O_RDONLY | O_CLOEXEC); /* the shell opened it write-only */
    if (fd < 0) {
        return;
    }
    char last;
    if (end > 0 && pread(fd, &last, 1, end - 1) == 1 && last != self->line_end) {
        self->error = write_lines(STDOUT_FILENO, &self->line_end, 1, self->line_end).error;
        say("the output file ended in the middle of a line; that part now stands on a line of its "
            "own, and is no item");
    }
    close(fd);
}

/* A heading is no line to rescue: each rescue file has its own. */
void output_heading(output *self) {
    const heading *now = &self->table->heading;
    if (now->edition != self->edition && self->error == 0) {
        self->error =
            write_lines(STDOUT_FILENO, now->row.text, now->row.size, self->line_end).error;
        self->edition = now->edition;
    }
}

void output_put(void *context, const char *text, size_t size) {
    output *self = context;
    if (size >= WORTH_OWN_WRITE || self->pending_size + size > PENDING_CAPACITY) {
        output_flush(self);
    }
    if (size >= WORTH_OWN_WRITE) {
        deliver(self, text, size);
    } else {
        memcpy(self->pending + self->pending_size, text, size);
        self->pending_size += size;
    }
}

void output_finish(output *self) {
    if (rescue_stranded(self, 0)) {
        self->error = EPIPE;
    }
}
