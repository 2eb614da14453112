#include "input/reader.h"

#include <limits.h>
#include <string.h>

#include "base/clock.h"
#include "input/hashes.h"

enum {
    TALLEST_ROW = 1 << 20 /* bytes within which a quote must close */
};

reader reader_for(const settings *given, const seen_info *filter, rejects *bad_lines) {
    return (reader){.settings = given,
                    .filter = filter,
                    .rejects = bad_lines,
                    .input = {.fd = -1, .line_end = given->line_end}};
}

void reader_close(reader *self) {
    source_close(&self->input);
    decoder_reset(&self->decoder);
    table_free(&self->table);
}

static void reject_long_line(reader *self) {
    if (!self->skipping) {
        reject_line(self->rejects, self->next, "the line is longer than 16 MiB");
    }
    self->skipping = true;
}

/* Notes where the next row comes from. False if the batch can take no more such notes. */
static bool mark_position(reader *self, batch *lines) {
    if (lines->count == 0) {
        lines->stretch_count = 0; /* the text may have moved */
    } else if (self->marked) {
        return true;
    }
    if (lines->stretch_count == MAX_STRETCHES) {
        return false;
    }
    lines->stretches[lines->stretch_count++] = (stretch){self->start, self->next};
    self->marked = true;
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
            memchr(text + self->searched, self->input.line_end, self->end - self->searched);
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
    const char line_end = self->input.line_end;
    const int carriage_return = line_end == '\n' ? '\r' : INT_MAX;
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
        keys[count] = (seen_item){line, (size_t)(found - line)};
        if (found > line && found[-1] == carriage_return) {
            keys[count].size--;
        }
        line = found + 1;
    }
    self->next.line += count - lines->count;
    self->start = self->searched = (size_t)(line - text);
    lines->count = count;
}

static void fail_in_table(reader *self) {
    say_at(self->next.file, self->next.line, self->table.layout.fault.text);
    self->failed = true;
}

static void add_row(reader *self, batch *lines, const table_row *found) {
    seen_item key = found->key.text;
    if (found->key.escaped) {
        char *room = batch_spare_room(lines);
        if (room == NULL) {
            self->failed = true;
            return;
        }
        key = cell_unescaped(found->key, room);
        lines->spare_size += key.size;
    }
    lines->rows[lines->count] = (row){(uint32_t)self->start, (uint32_t)found->size};
    lines->keys[lines->count++] = key;
}

/* Returns false if it stopped at a row that it cannot take yet. */
static bool split_rows(reader *self, batch *lines, bool hashes) {
    table_query query = {.lines = reader_leftover(self, lines), .hashes = hashes};
    while (query.lines.size > 0 && lines->count < lines->policy.max_lines) {
        query.may_wait = self->input.fd >= 0 && self->end - self->start < TALLEST_ROW;
        query.batch_started = lines->count > 0;
        table_row found = table_read_row(&self->table, &query);
        if (found.kind == ROW_KEYED) {
            add_row(self, lines, &found);
        } else if (found.kind == ROW_BAD) {
            reject_line(self->rejects, self->next, self->table.layout.fault.text);
        } else if (found.kind == ROW_FATAL) {
            fail_in_table(self);
        }
        self->deferring = found.kind == ROW_DEFERRED;
        if (self->failed || self->deferring || found.kind == ROW_UNFINISHED) {
            return false;
        }
        size_t height = count_bytes(query.lines.data, found.size, self->input.line_end);
        self->table.has_tall_rows |= height > 1;
        self->next.line += height;
        self->searched = self->start += found.size;
        query.lines = (seen_item){lines->text + self->start, query.lines.size - found.size};
    }
    return true;
}

/* Takes all that is whole, or as much as the batch holds. */
static void take_lines(reader *self, batch *lines) {
    bool hashes = self->filter->type == SEEN_TYPE_INFOHASH;
    bool more = true;
    while (more && lines->count < lines->policy.max_lines && settle_first_line(self, lines->text) &&
           mark_position(self, lines)) {
        size_t first = lines->count;
        if (self->settings->field != NULL) {
            more = split_rows(self, lines, hashes);
        } else {
            split_lines(self, lines);
        }
        if (hashes && self->settings->field == NULL && self->input.line_end == '\n') {
            tidy_hash_list(lines, first, &self->in_body);
        } else if (hashes) {
            spoil_raw_infohashes(lines, first);
        }
    }
    bool file_is_done = self->input.fd < 0 && self->start == self->end && !self->failed;
    if (file_is_done && self->settings->field != NULL && !table_finish_file(&self->table)) {
        self->next.line = 1;
        fail_in_table(self);
    }
}

static void move_to_front(reader *self, char *text) {
    if (self->start > 0) {
        memmove(text, text + self->start, self->end - self->start);
        self->searched -= self->start;
        self->end -= self->start;
        self->start = 0;
    }
}

static bool open_next_file(reader *self) {
    if (!source_open_next(&self->input)) {
        return false;
    }
    self->next = (position){self->input.name, 1};
    self->marked = false;
    self->in_body = false;
    decoder_reset(&self->decoder);
    if (self->settings->field != NULL) {
        table_start_file(&self->table, self->settings);
    }
    return true;
}

/* Takes one step through the input: opens a file, or reads from it. */
static bool advance(reader *self, char *text) {
    if (self->input.fd < 0) {
        return open_next_file(self);
    }
    ssize_t got = decoder_read(&self->decoder, &self->input, text + self->end);
    if (got < 0) {
        return false;
    }
    self->end += (size_t)got;
    bool line_is_open =
        self->end > self->start ? text[self->end - 1] != self->input.line_end : self->skipping;
    if (self->input.fd < 0 && line_is_open) {
        text[self->end++] = self->input.line_end; /* the file's last line had none */
    }
    return true;
}

static bool should_gather_more(const reader *self, batch *lines, uint64_t began_us) {
    return !self->deferring &&
           batch_has_room(lines, self->end + lines->spare_size, source_unread(&self->input)) &&
           source_is_ready(&self->input, batch_patience_us(lines, clock_us() - began_us));
}

bool reader_next(reader *self, batch *lines) {
    lines->count = 0;
    lines->spare_size = 0;
    lines->line_end = self->input.line_end;
    if (lines->policy.budget > 0) {
        move_to_front(self, lines->text);
    }
    uint64_t began_us = 0;
    while (!self->failed) {
        began_us = lines->count == 0 ? clock_us() : began_us;
        take_lines(self, lines);
        bool finished = self->failed || (self->input.fd < 0 && self->input.path_count == 0);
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
    return (seen_item){start,
                       whole_lines_size(start, self->end - self->start, self->input.line_end)};
}
