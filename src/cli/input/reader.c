#include "input/reader.h"

#include <limits.h>
#include <string.h>

#include "base/clock.h"
#include "input/keys/keys.h"
#include "input/records/json.h"

enum {
    TALLEST_ROW = 1 << 20 /* bytes within which a quote must close */
};

reader reader_for(const settings *given, const seen_info *filter, rejects *bad_lines) {
    return (reader){.settings = given,
                    .filter = filter,
                    .rejects = bad_lines,
                    .input.files = {.fd = -1, .line_end = given->line_end}};
}

void reader_close(reader *self) {
    stream_close(&self->input);
    record_free(&self->record);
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
            memchr(text + self->searched, self->settings->line_end, self->end - self->searched);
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
    const char line_end = self->settings->line_end;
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

static void fail_at_record(reader *self) {
    say_at(self->next.file, self->next.line, self->record.fault.text);
    self->failed = true;
}

static record_kind read_json(reader *self, seen_item lines) {
    self->record.size = first_line_size(lines, self->settings->line_end);
    return json_read_line(&self->settings->fields, without_line_end(lines.data, self->record.size),
                          &self->record);
}

/* A row sees no further than its limit, however much has been read. */
static record_kind read_row(reader *self, seen_item lines, bool hashes, bool batch_started) {
    char line_end = self->settings->line_end;
    if (lines.size > TALLEST_ROW) {
        size_t within = whole_lines_size(lines.data, TALLEST_ROW, line_end);
        lines.size = within > 0 ? within : first_line_size(lines, line_end);
    }
    table_query query = {.lines = lines,
                         .line = self->next.line,
                         .hashes = hashes,
                         .may_wait =
                             stream_is_open(&self->input) && self->end - self->start < TALLEST_ROW,
                         .batch_started = batch_started};
    return table_read_row(&self->table, &query, &self->record);
}

/* Returns false if it stopped at a record that it cannot take yet. */
static bool split_records(reader *self, batch *lines, bool hashes) {
    const settings *given = self->settings;
    record *found = &self->record;
    seen_item rest = reader_leftover(self, lines);
    while (rest.size > 0 && lines->count < lines->policy.max_lines) {
        record_kind kind =
            given->json ? read_json(self, rest) : read_row(self, rest, hashes, lines->count > 0);
        if (kind == RECORD_FOUND) {
            kind = add_record(lines, self->start, found, given, hashes);
        }
        if (kind == RECORD_BAD) {
            reject_line(self->rejects, self->next, found->fault.text);
        } else if (kind == RECORD_FATAL) {
            fail_at_record(self);
        }
        self->deferring = kind == RECORD_DEFERRED;
        if (self->failed || self->deferring || kind == RECORD_UNFINISHED) {
            return false;
        }
        size_t height = given->json ? 1 : count_bytes(rest.data, found->size, given->line_end);
        self->table.has_tall_rows |= height > 1;
        self->next.line += height;
        self->searched = self->start += found->size;
        rest = (seen_item){lines->text + self->start, rest.size - found->size};
    }
    return true;
}

static void key_whole_lines(reader *self, batch *lines, size_t first, bool hashes) {
    if (hashes && self->settings->line_end == '\n') {
        tidy_hash_list(lines, first, &self->in_body, self->rejects);
        return;
    }
    if (self->settings->trim) {
        trim_keys(lines, first);
    }
    if (hashes) {
        reject_hidden_faults(lines, first, self->rejects);
    }
}

/* Takes all that is whole, or as much as the batch holds. */
static void take_lines(reader *self, batch *lines) {
    bool hashes = self->filter->type == SEEN_TYPE_INFOHASH;
    bool more = true;
    while (more && lines->count < lines->policy.max_lines && settle_first_line(self, lines->text) &&
           mark_position(self, lines)) {
        size_t first = lines->count;
        if (self->settings->fields.count > 0) {
            more = split_records(self, lines, hashes);
        } else {
            split_lines(self, lines);
            key_whole_lines(self, lines, first, hashes);
        }
    }
    bool file_is_done = !stream_is_open(&self->input) && self->start == self->end && !self->failed;
    if (file_is_done && !table_finish_file(&self->table, &self->record)) {
        self->next.line = 1;
        fail_at_record(self);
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
    if (!stream_open_next(&self->input)) {
        return false;
    }
    self->next = (position){self->input.files.name, 1};
    self->marked = false;
    self->in_body = false;
    table_start_file(&self->table, self->settings, self->next.file, self->rejects);
    return true;
}

/* Takes one step through the input: opens a file, or reads from it. */
static bool advance(reader *self, char *text) {
    if (!stream_is_open(&self->input)) {
        return open_next_file(self);
    }
    if (table_has_doubt(&self->table) && !stream_is_ready(&self->input, PAUSE_US)) {
        table_warn(&self->table, self->next.line);
    }
    ssize_t got = stream_read(&self->input, text + self->end);
    if (got < 0) {
        return false;
    }
    self->end += (size_t)got;
    bool line_is_open =
        self->end > self->start ? text[self->end - 1] != self->settings->line_end : self->skipping;
    if (!stream_is_open(&self->input) && line_is_open) {
        text[self->end++] = self->settings->line_end; /* the file's last line had none */
    }
    return true;
}

static bool should_gather_more(const reader *self, batch *lines, uint64_t began_us) {
    return !self->deferring &&
           batch_has_room(lines, self->end + lines->spare_size,
                          source_unread(&self->input.files)) &&
           stream_is_ready(&self->input, batch_patience_us(lines, clock_us() - began_us));
}

bool reader_next(reader *self, batch *lines) {
    lines->count = 0;
    lines->spare_size = 0;
    lines->line_end = self->settings->line_end;
    if (lines->policy.budget > 0) {
        move_to_front(self, lines->text);
    }
    uint64_t began_us = 0;
    while (!self->failed) {
        began_us = lines->count == 0 ? clock_us() : began_us;
        take_lines(self, lines);
        bool finished =
            self->failed || (!stream_is_open(&self->input) && self->input.files.path_count == 0);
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
                       whole_lines_size(start, self->end - self->start, self->settings->line_end)};
}
