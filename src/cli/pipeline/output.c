/* This file prints lines and accounts for those that are not delivered, as output.h describes. */
#include "pipeline/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/message.h"
#include "base/signals.h"
#include "input/text.h"

enum {
    PENDING_CAPACITY = 128 << 10,
    DIRECT_WRITE_SIZE = 32 << 10, /* text of this size is written from where it lies */
    SELECTED_CAPACITY = 2 * READ_SIZE,
    MIN_COPY_CAPACITY = 32 << 10,
    FIRST_TRIM_PAUSE_MS = 10, /* the pause between trims doubles while the reader takes nothing */
    MAX_TRIM_PAUSE_MS = 1000,
    MAX_IDLE_SLEEP_MS = 50, /* the main thread may bring a trim forward while the thread sleeps */
    DYING_READER_MS = 100,  /* Ctrl-C reaches the reader too, but perhaps this much later */
    DYING_READER_POLL_MS = 10
};

bool output_init(output *self, char line_end, const table *input_table, journal *lines_journal,
                 bool lines_are_unique) {
    struct stat file = {0};
    fstat(STDOUT_FILENO, &file);
    bool is_pipe = S_ISFIFO(file.st_mode);
    *self = (output){.journal = lines_journal,
                     .lines_are_unique = lines_are_unique,
                     .has_reader = is_pipe || S_ISSOCK(file.st_mode) || isatty(STDOUT_FILENO),
                     .line_end = line_end,
                     .table = input_table,
                     .pending = malloc(PENDING_CAPACITY),
                     .in_pipe.is_kept = lines_are_unique && is_pipe};
    if (self->pending == NULL) {
        say("out of memory");
        return false;
    }
    return true;
}

void output_free(output *self) {
    free(self->pending);
    free(self->selected);
    free(self->in_pipe.text);
}

/* Returns the size of the whole lines that `text` starts with. A row of a table that spans several
 * lines counts as one line, here and in the rest of this file. */
static size_t whole_size(const output *self, const char *text, size_t size) {
    return self->has_multiline_rows ? whole_rows_size(text, size, self->form)
                                    : whole_lines_size(text, size, self->line_end);
}

/* ---- The copy of what the pipe holds ---- */

/* Returns the offset in the copy of the first line that is not fully read, if the last `unread`
 * bytes are still in the pipe. */
static size_t first_unread_line(const output *self, size_t unread) {
    const pipe_copy *copy = &self->in_pipe;
    return whole_size(self, copy->text, copy->size - MIN(unread, copy->size));
}

/* Forgets the lines that the reader has taken, and returns whether there were any. The pipe's
 * capacity is no guide to what it holds, because the reader may change the capacity. */
static bool trim_copy(output *self) {
    pipe_copy *copy = &self->in_pipe;
    int unread = 0;
    if (copy->size == 0 || ioctl(STDOUT_FILENO, FIONREAD, &unread) != 0) {
        return false;
    }
    size_t taken = first_unread_line(self, (size_t)unread);
    if (taken > 0) {
        copy->size -= taken;
        memmove(copy->text, copy->text + taken, copy->size);
        journal_drop(self->journal, JOURNAL_IN_PIPE, taken);
    }
    return taken > 0;
}

/* Makes room in the copy for `size` more bytes. Returns false when out of memory. */
static bool reserve_in_copy(output *self, size_t size) {
    pipe_copy *copy = &self->in_pipe;
    if (!copy->is_kept || copy->size + size <= copy->capacity) {
        return true;
    }
    trim_copy(self);
    size_t capacity = MAX(2 * copy->size + size, MIN_COPY_CAPACITY);
    if (capacity > copy->capacity || capacity < copy->capacity / 4) {
        char *text = realloc(copy->text, capacity);
        if (text == NULL) {
            return false;
        }
        copy->text = text;
        copy->capacity = capacity;
    }
    return true;
}

static void append_to_copy(output *self, const char *text, size_t size) {
    pipe_copy *copy = &self->in_pipe;
    if (copy->is_kept && size > 0) {
        memcpy(copy->text + copy->size, text, size);
        copy->size += size;
        journal_extend(self->journal, JOURNAL_IN_PIPE, copy->text, copy->size);
    }
}

/* Returns whether the pipe has lost its reader, which poll() reports as an error. After a stop
 * signal, the reader gets a moment to die of the same signal. */
static bool has_reader_gone(void) {
    struct pollfd pipe = {.fd = STDOUT_FILENO};
    int waits = signals_received() != 0 ? DYING_READER_MS / DYING_READER_POLL_MS : 0;
    for (; waits > 0; waits--) {
        if (poll(&pipe, 1, DYING_READER_POLL_MS) > 0) {
            return true;
        }
    }
    return poll(&pipe, 1, 0) > 0;
}

/* Returns how many bytes are stranded: they lie in a pipe that nobody will read again. */
static size_t count_stranded_bytes(const output *self) {
    int unread = 0;
    if (self->in_pipe.size == 0 || ioctl(STDOUT_FILENO, FIONREAD, &unread) != 0 || unread == 0 ||
        !has_reader_gone()) {
        return 0;
    }
    /* The reader may have taken more lines before it went. */
    return ioctl(STDOUT_FILENO, FIONREAD, &unread) == 0 ? (size_t)unread : 0;
}

/* Spills the lines that are stranded in the pipe, empties the copy, and returns whether there were
 * any. The pipe ends with `torn` bytes of a partial line, which are not in the copy. */
static bool spill_stranded_lines(output *self, size_t torn) {
    pipe_copy *copy = &self->in_pipe;
    size_t stranded = count_stranded_bytes(self);
    if (stranded > torn) {
        size_t start = first_unread_line(self, stranded - torn);
        journal_spill(self->journal, SPILL_UNDELIVERED, copy->text + start, copy->size - start);
    }
    copy->size = 0;
    return stranded > torn;
}

void output_finish(output *self) {
    if (spill_stranded_lines(self, 0)) {
        self->error = EPIPE;
    }
}

/* ---- Trimming the copy while the main thread waits for input ----
 *
 * Without this, a worker that is killed after a quiet hour would report lines that were read long
 * ago. A poll() with a time-out before each read would need no thread, but it made answering line
 * by line a fifth slower. */

/* This is static because the thread lasts as long as the process. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    output *output;  /* NULL while the main thread is using the output */
    uint64_t due_ms; /* when to trim next, or UINT64_MAX if the copy is empty */
    bool has_thread;
} idle = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER};

/* Trims the copy if that is due. Returns when the next trim is due, or UINT64_MAX for never. */
static uint64_t trim_if_due(output *self) {
    pipe_copy *copy = &self->in_pipe;
    if (copy->size > 0 && clock_ms() >= copy->next_trim_ms) {
        if (trim_copy(self)) {
            copy->trim_pause_ms = FIRST_TRIM_PAUSE_MS;
        } else {
            copy->trim_pause_ms =
                MIN(copy->trim_pause_ms * 2 + FIRST_TRIM_PAUSE_MS, MAX_TRIM_PAUSE_MS);
        }
        copy->next_trim_ms = clock_ms() + copy->trim_pause_ms;
    }
    return copy->size > 0 ? copy->next_trim_ms : UINT64_MAX;
}

/* This is the thread. It never ends, and it touches the output only while that is idle. */
static void *trim_while_idle(void *unused) {
    pthread_mutex_lock(&idle.lock);
    for (;;) {
        while (idle.output == NULL || idle.due_ms == UINT64_MAX) {
            pthread_cond_wait(&idle.has_work, &idle.lock);
        }
        uint64_t pause_ms = (uint64_t)clock_wait_until(idle.due_ms);
        pthread_mutex_unlock(&idle.lock);
        clock_pause(MIN(pause_ms, MAX_IDLE_SLEEP_MS));
        pthread_mutex_lock(&idle.lock);
        if (idle.output != NULL) {
            idle.due_ms = trim_if_due(idle.output);
        }
    }
    return unused;
}

void output_begin_idle(output *self) {
    pthread_mutex_lock(&idle.lock);
    idle.due_ms = trim_if_due(self);
    idle.output = self;
    bool needs_thread = idle.due_ms != UINT64_MAX;
    pthread_mutex_unlock(&idle.lock);
    pthread_t thread;
    if (needs_thread && idle.has_thread) {
        pthread_cond_signal(&idle.has_work);
    } else if (needs_thread && signals_start_thread(&thread, trim_while_idle, NULL)) {
        pthread_detach(thread);
        idle.has_thread = true;
    }
}

void output_end_idle(void) {
    pthread_mutex_lock(&idle.lock);
    idle.output = NULL;
    pthread_mutex_unlock(&idle.lock);
}

/* ---- Writing ---- */

/* Returns how much of `text` to give to one write(). A pipe takes up to PIPE_BUF bytes whole or not
 * at all. So with pieces of that size a signal tears no line, and neither does another worker that
 * writes to the same pipe. A longer line is a piece by itself. */
static size_t next_piece_size(const output *self, const char *text, size_t size) {
    if (!self->has_reader || size <= PIPE_BUF) {
        return size;
    }
    size_t piece = whole_size(self, text, PIPE_BUF);
    if (piece > 0) {
        return piece;
    }
    if (self->has_multiline_rows) {
        return survey_row((seen_item){text, size}, self->form, 0).size;
    }
    return first_line_size((seen_item){text, size}, self->line_end);
}

/* Writes the next piece of `text`. After a stop signal it still writes to a file, but not to a
 * reader, which could block it. */
static write_result write_piece(output *self, const char *text, size_t size) {
    if (self->has_reader && signals_received() != 0) {
        return (write_result){.error = EINTR};
    }
    size_t piece = next_piece_size(self, text, size);
    if (!reserve_in_copy(self, piece)) {
        return (write_result){.error = ENOMEM};
    }
    write_result result = write_lines(STDOUT_FILENO, text, piece, self->line_end);
    if (result.error != 0) { /* the last whole lines may be only the start of a row */
        size_t partial_row = result.whole - whole_size(self, text, result.whole);
        result.whole -= partial_row;
        result.torn += partial_row;
    }
    return result;
}

/* Writes whole lines. Once printing has failed, it spills them instead, if they are unique. */
static void write_or_spill(output *self, const char *text, size_t size) {
    self->has_multiline_rows = self->table->has_multiline_rows;
    self->form = self->table->layout.form;
    while (size > 0 && self->error == 0) {
        write_result result = write_piece(self, text, size);
        append_to_copy(self, text, result.whole);
        if (self->follows_journal) {
            journal_drop(self->journal, JOURNAL_SENT, result.whole);
        }
        text += result.whole;
        size -= result.whole;
        self->error = result.error;
        if (result.error != 0) {
            spill_stranded_lines(self, result.torn);
        }
    }
    if (self->lines_are_unique) {
        journal_spill(self->journal, SPILL_UNDELIVERED, text, size);
    }
}

static void flush_pending(output *self) {
    write_or_spill(self, self->pending, self->pending_size);
    self->pending_size = 0;
}

/* This is a text_fn, whose context is the output. Follow it with flush_pending. */
static void write_buffered(void *context, const char *text, size_t size) {
    output *self = context;
    if (size >= DIRECT_WRITE_SIZE || self->pending_size + size > PENDING_CAPACITY) {
        flush_pending(self);
    }
    if (size >= DIRECT_WRITE_SIZE) {
        write_or_spill(self, text, size);
    } else {
        memcpy(self->pending + self->pending_size, text, size);
        self->pending_size += size;
    }
}

/* ---- Printing ---- */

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

/* A header row that cannot be printed is not spilled, since each spill file starts with it. */
void output_print_heading(output *self) {
    const heading *current = &self->table->heading;
    if (current->version != self->heading_version && self->error == 0) {
        self->error =
            write_lines(STDOUT_FILENO, current->row.text, current->row.size, self->line_end).error;
        self->heading_version = current->version;
    }
}

static void append_to_selected(void *context, const char *text, size_t size) {
    output *self = context;
    memcpy(self->selected + self->selected_size, text, size);
    self->selected_size += size;
}

/* Joins the wanted rows in `selected`. Returns false if the batch is too large for that. */
static bool select_rows(output *self, const batch *lines, answer_set wanted) {
    row last = lines->rows[lines->count - 1];
    if (last.offset + last.size - lines->rows[0].offset > SELECTED_CAPACITY) {
        return false;
    }
    if (self->selected == NULL) {
        self->selected = malloc(SELECTED_CAPACITY);
        if (self->selected == NULL) {
            return false;
        }
    }
    self->selected_size = 0;
    batch_each_run(lines, wanted, append_to_selected, self);
    return true;
}

/* JOURNAL_SENT starts out with the whole batch, and how it shrinks depends on the answers:
 *
 *   - If every line is printed, each write() drops its own bytes.
 *   - A worker with a slow reader spends most of its time here, so this is where it is likely to be
 *     killed. It first narrows the section to the wanted lines, and then does as above.
 *   - Otherwise the rows are dropped after every SMALL_BATCH_LINES.
 *   - If some lines are unanswered, nothing is dropped. Those lines are yet to be spilled. */
void output_print(output *self, const batch *lines, answer_set wanted, answer_set present) {
    bool prints_all = (present & ~wanted) == 0;
    bool prints_some_of_answered = !prints_all && (present & UNANSWERED) == 0;
    if (prints_some_of_answered && self->lines_are_unique && self->has_reader &&
        select_rows(self, lines, wanted)) {
        self->follows_journal =
            journal_write_text(self->journal, JOURNAL_SENT, self->selected, self->selected_size);
        write_or_spill(self, self->selected, self->selected_size);
        return;
    }
    self->follows_journal = prints_all;
    for (size_t first = 0; first < lines->count; first += SMALL_BATCH_LINES) {
        batch part = batch_part(lines, first, SMALL_BATCH_LINES);
        batch_each_run(&part, wanted, write_buffered, self);
        flush_pending(self);
        if (prints_some_of_answered && self->error == 0) {
            journal_drop_rows(self->journal, JOURNAL_SENT, &part);
        }
    }
}
