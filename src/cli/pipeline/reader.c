#include "pipeline/reader.h"

#include <string.h>

#include "base/clock.h"
#include "pipeline/write.h"

static void reject_long_line(reader *self) {
    if (!self->skipping) {
        reject_line(self->rejects, self->next, "the line is longer than 16 MiB");
    }
    self->skipping = true;
}

/* Notes where the next row comes from. False if the batch can take no more such notes. */
static bool mark_position(const reader *self, batch *lines) {
    if (lines->stretch_count > 0) {
        position expected = batch_position(lines, lines->count);
        if (expected.file == self->next.file && expected.line == self->next.line) {
            return true;
        }
        if (lines->stretches[lines->stretch_count - 1].first == lines->count) {
            lines->stretch_count--; /* that stretch got no row */
        }
    }
    if (lines->stretch_count == MAX_STRETCHES) {
        return false;
    }
    lines->stretches[lines->stretch_count++] = (stretch){lines->count, self->next};
    return true;
}

static inline size_t key_size(const char *line, const char *line_end) {
    return without_line_end(line, (size_t)(line_end + 1 - line)).size;
}

/* A line that spans reads is searched only once, and is the only kind that can be too long.
 * Returns whether the line at `start` is whole, and short enough. */
static bool settle_first_line(reader *self, const char *text) {
    for (;;) {
        const char *found =
            memchr(text + self->searched, self->line_end, self->end - self->searched);
        if (found == NULL) {
            if (self->skipping || self->end - self->start > MAX_LINE_SIZE + 1) {
                reject_long_line(self);
                self->end = self->start;
            }
            self->searched = self->end;
            return false;
        }
        if (!self->skipping && key_size(text + self->start, found) <= MAX_LINE_SIZE) {
            return true;
        }
        reject_long_line(self);
        self->skipping = false;
        self->start = self->searched = (size_t)(found + 1 - text);
        self->next.line++;
    }
}

/* The hot loop, so all that it needs is in locals. */
static void split_lines(reader *self, batch *lines) {
    const char *const text = lines->text;
    const char *const end = text + self->end;
    const char *line = text + self->start;
    const char line_end = self->line_end;
    const size_t max_lines = lines->policy.max_lines;
    row *const rows = lines->rows;
    seen_item *const keys = lines->keys;
    size_t count = lines->count;
    for (; count < max_lines; count++) {
        const char *found = memchr(line, line_end, (size_t)(end - line));
        if (found == NULL) {
            break;
        }
        rows[count] = (row){(uint32_t)(line - text), (uint32_t)(found + 1 - line)};
        keys[count] = (seen_item){line, key_size(line, found)};
        line = found + 1;
    }
    self->next.line += count - lines->count;
    self->start = self->searched = (size_t)(line - text);
    lines->count = count;
}

static void move_to_front(reader *self, char *text) {
    if (self->start > 0) {
        memmove(text, text + self->start, self->end - self->start);
        self->searched -= self->start;
        self->end -= self->start;
        self->start = 0;
    }
}

/* Takes one step through the input: opens a file, or reads from it. */
static bool advance(reader *self, char *text) {
    if (self->input.fd < 0) {
        if (!source_open_next(&self->input)) {
            return false;
        }
        self->next = (position){self->input.name, 1};
        return true;
    }
    ssize_t got = source_read(&self->input, text + self->end, READ_SIZE);
    if (got > 0) {
        self->end += (size_t)got;
    } else if (got == 0 && (self->end > self->start || self->skipping)) {
        text[self->end++] = self->line_end; /* the file's last line had none */
    }
    return got >= 0;
}

static bool should_gather_more(const reader *self, batch *lines, uint64_t began_us) {
    return batch_has_room(lines, self->end, source_unread(&self->input)) &&
           source_is_ready(&self->input, batch_patience_us(lines, clock_us() - began_us));
}

bool reader_next(reader *self, batch *lines) {
    lines->count = 0;
    lines->stretch_count = 0;
    if (lines->policy.budget > 0) {
        move_to_front(self, lines->text);
    }
    uint64_t began_us = 0;
    while (!self->failed) {
        if (settle_first_line(self, lines->text) && mark_position(self, lines)) {
            began_us = lines->count == 0 ? clock_us() : began_us;
            split_lines(self, lines);
        }
        bool finished = self->input.fd < 0 && self->input.path_count == 0;
        if (finished || (lines->count > 0 && !should_gather_more(self, lines, began_us))) {
            break;
        }
        if (lines->count == 0) {
            move_to_front(self, lines->text);
        }
        self->failed = !advance(self, lines->text);
    }
    return lines->count > 0;
}

void reader_take_back(reader *self, const batch *lines) {
    self->start = lines->rows[0].offset;
    self->next = batch_position(lines, 0);
}

seen_item reader_leftover(const reader *self, const batch *lines) {
    const char *start = lines->text + self->start;
    return (seen_item){start, whole_lines_size(start, self->end - self->start, self->line_end)};
}
