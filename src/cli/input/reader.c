/* Reads text into a batch's buffer, and cuts it into lines or records in place.
 *
 * A line ends with LF or CRLF. A "lone CR" is a CR with no LF after it: old Macs end lines with it,
 * and in other files it is part of an item. The start of each file decides which it is:
 *
 *   A lone CR ends lines if three of them come before the first LF, or if there is no LF.
 *
 * With --field, line ends within a quoted cell do not count. Only the bytes decide, and never the
 * time at which they arrive. Wherever the decision may be wrong, the file gets a warning: at text
 * after an LF if lone CRs end lines, and at text after a lone CR if they do not. */
#include "input/reader.h"

#include <limits.h>
#include <sys/param.h>

#include "base/clock.h"
#include "input/json_lines.h"
#include "input/keys.h"

enum {
    DECIDING_CRS = 3,
    MAX_UNDECIDED_SIZE = 256 << 10, /* Only this many bytes decide what a lone CR means. */
    MAX_ROW_LOOKAHEAD = 1 << 20     /* A quote must close within this many bytes. */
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

/* ---- Line ends ---- */

static bool has_quoted_cells(const settings *given) {
    return given->fields.count > 0 && !given->json && given->quote != QUOTE_NONE;
}

/* Whether a quote after the byte `before` opens a cell, or is the second of a doubled quote. The
 * delimiter is not known yet, so any candidate counts. */
static bool may_open_quote(const settings *given, char before) {
    return has_quoted_cells(given) &&
           (before == given->delimiter || strchr("\t,;|\r\n\"", before) != NULL);
}

/* Applies the rule for lone CRs to the first `size` bytes of a file. `is_all` says that no more
 * bytes will come. */
static cr_meaning meaning_of_cr(const settings *given, const char *text, size_t size, bool is_all) {
    size = MIN(size, MAX_UNDECIDED_SIZE);
    size_t lone_crs = 0;
    bool is_quoted = false;
    char before = '\n'; /* The start of the file is the start of a line. */
    for (size_t i = 0; i < size; i++) {
        if (!is_quoted && text[i] == '\n') {
            return CR_IS_TEXT;
        }
        if (!is_quoted && before == '\r' && ++lone_crs == DECIDING_CRS) {
            return CR_ENDS_LINE;
        }
        if (text[i] == '"') {
            is_quoted = !is_quoted && may_open_quote(given, before);
        }
        before = text[i];
    }
    if (!is_all && size < MAX_UNDECIDED_SIZE) {
        return CR_UNDECIDED;
    }
    /* No LF has come outside quotes. If no CR has either, a quote may never have been closed. */
    bool has_only_crs = memchr(text, '\r', size) != NULL && memchr(text, '\n', size) == NULL;
    bool ends_with_cr = !is_quoted && before == '\r';
    return lone_crs > 0 || ends_with_cr || has_only_crs ? CR_ENDS_LINE : CR_IS_TEXT;
}

static void warn_of_mixed_line_ends(reader *self) {
    if (!self->has_warned) {
        say("warning: %s mixes CR and LF, and a lone CR was read as %s; give it one kind of line "
            "end, or use -0 for items that hold either",
            redacted(self->next.file).text,
            self->lone_cr == CR_ENDS_LINE ? "a line end" : "part of its line");
        self->has_warned = true;
    }
}

/* Whether a CR has more of its line after it, so that it may have been meant to end a line. */
static bool is_cr_within_line(char byte, char next) {
    return (byte == '\r') & (next != '\n') & (next != '\r'); /* && would stop vectorisation. */
}

/* All input passes through here. Most has no CR, and for CRLF files the loop is vectorised. */
static bool has_cr_within_line(const char *text, size_t size) {
    if (memchr(text, '\r', size) == NULL) {
        return false;
    }
    unsigned char found = 0;
    for (size_t i = 1; i < size; i++) {
        found |= is_cr_within_line(text[i - 1], text[i]);
    }
    return found != 0;
}

/* Does the same, slowly, but passes over quoted cells. `text` must begin at the start of a row. */
static bool has_unquoted_cr_within_line(const settings *given, const char *text, size_t size) {
    bool is_quoted = false;
    char before = '\n';
    for (size_t i = 0; i < size; i++) {
        if (!is_quoted && is_cr_within_line(before, text[i])) {
            return true;
        }
        if (text[i] == '"') {
            is_quoted = !is_quoted && may_open_quote(given, before);
        }
        before = text[i];
    }
    return false;
}

/* In a file of LF lines, warns if the text from offset `from` on may hide lines that end in CR. */
static void warn_of_crs_within_lines(reader *self, const char *text, size_t from) {
    if (from > self->start) {
        from--; /* The previous read may have ended with the CR. */
    }
    if (!self->has_warned && has_cr_within_line(text + from, self->end - from) &&
        has_unquoted_cr_within_line(self->settings, text + self->start, self->end - self->start)) {
        warn_of_mixed_line_ends(self);
    }
}

/* Turns each CR and each CRLF in the text from offset `from` on into an LF. A CR ends its line at
 * once, without waiting to see whether an LF follows. */
static void convert_crs(reader *self, char *text, size_t from) {
    size_t kept = from;
    for (size_t i = from; i < self->end; i++) {
        char byte = text[i];
        if (self->last_byte == '\n' && !has_quoted_cells(self->settings)) {
            warn_of_mixed_line_ends(self); /* An editor may add one last LF, but text follows. */
        }
        if (byte == '\r') {
            text[kept++] = '\n';
        } else if (byte != '\n' || self->last_byte != '\r') {
            text[kept++] = byte;
        }
        self->last_byte = byte;
    }
    self->end = kept;
}

/* Deals with the lone CRs in the text that was just read, which starts at offset `from`. While
 * their meaning is undecided, no line is taken, so all of the file is still in the buffer. */
static void handle_lone_crs(reader *self, char *text, size_t from, bool is_all) {
    if (self->lone_cr == CR_UNDECIDED) {
        from = self->start;
        self->lone_cr = meaning_of_cr(self->settings, text + from, self->end - from, is_all);
    }
    if (self->lone_cr == CR_ENDS_LINE) {
        convert_crs(self, text, from);
    } else if (self->lone_cr == CR_IS_TEXT && self->settings->line_end == '\n') {
        warn_of_crs_within_lines(self, text, from);
    }
}

/* At the end of a file, adds the line end that its last line may lack. */
static void end_last_line(reader *self, char *text) {
    char line_end = self->settings->line_end;
    /* What has come of a line that is too long has been dropped, but that line must end too. */
    bool lacks_end =
        self->end > self->start ? text[self->end - 1] != line_end : self->next_is_too_long;
    if (lacks_end) {
        text[self->end++] = line_end;
    }
}

/* ---- Cutting the text into lines or records ---- */

static void reject_long_line(reader *self) {
    if (!self->next_is_too_long) {
        reject_line(self->rejects, self->next, "the line is longer than 16 MiB");
    }
    self->next_is_too_long = true;
}

/* Whether the next line is whole. It first drops lines that are too long: only the next line can
 * be, since the lines after it came in a single read. No byte is searched twice. */
static bool find_next_line(reader *self, const char *text) {
    for (;;) {
        const char *line_end =
            memchr(text + self->searched, self->settings->line_end, self->end - self->searched);
        if (line_end == NULL) {
            if (self->next_is_too_long || self->end - self->start > MAX_LINE_SIZE + 1) {
                reject_long_line(self);
                self->end = self->start;
            }
            self->searched = self->end;
            return false;
        }
        size_t after = (size_t)(line_end + 1 - text);
        if (!self->next_is_too_long &&
            without_line_end(text + self->start, after - self->start).size <= MAX_LINE_SIZE) {
            return true;
        }
        reject_long_line(self);
        self->next_is_too_long = false;
        self->start = self->searched = after;
        self->next.line++;
    }
}

/* Makes sure that the batch knows which file and line its next row comes from. Returns false if the
 * batch has no room for another file. */
static bool record_position(reader *self, batch *lines) {
    if (lines->count == 0) {
        lines->range_count = 0; /* The text may have moved since the last range was recorded. */
    } else if (self->batch_has_file) {
        return true;
    }
    if (lines->range_count == MAX_LINE_RANGES) {
        return false;
    }
    lines->ranges[lines->range_count++] = (line_range){self->start, self->next};
    self->batch_has_file = true;
    return true;
}

/* Adds whole lines to the batch, each as its own key. This is the hot loop, so all that it needs is
 * in local variables. */
static void split_lines(reader *self, batch *lines) {
    const char *const text = lines->text;
    const char *const end = text + self->end;
    const char *line = text + self->start;
    const char line_end = self->settings->line_end;
    const int carriage_return = line_end == '\n' ? '\r' : INT_MAX; /* With -0, no byte matches. */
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
    say_at(self->next.file, self->next.line, self->record.error.text);
    self->failed = true;
}

/* Parses the record at the start of `lines` into `self->record`. A row sees at most
 * MAX_ROW_LOOKAHEAD bytes, so that the result does not depend on how much has been read. */
static record_kind parse_record(reader *self, seen_item lines, bool hashes, bool batch_has_rows) {
    char line_end = self->settings->line_end;
    if (self->settings->json) {
        self->record.size = first_line_size(lines, line_end);
        return json_read_line(&self->settings->fields,
                              without_line_end(lines.data, self->record.size), &self->record);
    }
    if (lines.size > MAX_ROW_LOOKAHEAD) {
        size_t within = whole_lines_size(lines.data, MAX_ROW_LOOKAHEAD, line_end);
        lines.size = within > 0 ? within : first_line_size(lines, line_end);
    }
    row_input input = {.lines = lines,
                       .line_number = self->next.line,
                       .wants_hashes = hashes,
                       .may_wait = stream_is_open(&self->input) &&
                                   self->end - self->start < MAX_ROW_LOOKAHEAD,
                       .batch_has_rows = batch_has_rows};
    return table_read_row(&self->table, &input, &self->record);
}

/* Adds records to the batch. Returns false if it stopped at a record that it cannot take yet. */
static bool split_records(reader *self, batch *lines, bool hashes) {
    const settings *given = self->settings;
    record *parsed = &self->record;
    seen_item rest = reader_leftover(self, lines);
    while (rest.size > 0 && lines->count < lines->policy.max_lines) {
        record_kind kind = parse_record(self, rest, hashes, lines->count > 0);
        if (kind == RECORD_DATA) {
            kind = keys_add_record(lines, self->start, parsed, given, hashes);
        }
        if (kind == RECORD_BAD) {
            reject_line(self->rejects, self->next, parsed->error.text);
        } else if (kind == RECORD_FATAL) {
            fail_at_record(self);
        }
        self->next_needs_new_batch = kind == RECORD_NEXT_BATCH;
        if (kind == RECORD_FATAL || kind == RECORD_NEXT_BATCH || kind == RECORD_INCOMPLETE) {
            return false;
        }
        size_t height = given->json ? 1 : count_bytes(rest.data, parsed->size, given->line_end);
        self->table.has_multiline_rows |= height > 1;
        self->next.line += height;
        self->start += parsed->size;
        self->searched = self->start;
        rest = text_after(rest, parsed->size);
    }
    return true;
}

/* Adds all the whole lines that have been read to the batch, or as many as it holds. */
static void take_lines(reader *self, batch *lines) {
    bool hashes = self->filter->type == SEEN_TYPE_INFOHASH;
    bool goes_on = self->lone_cr != CR_UNDECIDED;
    while (goes_on && lines->count < lines->policy.max_lines && find_next_line(self, lines->text) &&
           record_position(self, lines)) {
        if (self->settings->fields.count > 0) {
            goes_on = split_records(self, lines, hashes);
            continue;
        }
        size_t first = lines->count;
        split_lines(self, lines);
        if (hashes && self->settings->line_end == '\n') {
            keys_from_hash_list(lines, first, &self->is_past_header, self->rejects);
        } else if (hashes || self->settings->trim) {
            keys_from_items(lines, first, self->settings->trim, hashes, self->rejects);
        }
    }
    bool file_is_done = !stream_is_open(&self->input) && self->start == self->end && !self->failed;
    if (file_is_done && !table_finish_file(&self->table, &self->record)) {
        self->next.line = 1;
        fail_at_record(self);
    }
}

/* ---- Filling a batch ---- */

/* Moves the text that is in no batch yet to the front of the buffer. The batch must be empty. */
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
    self->lone_cr = self->settings->line_end == '\n' ? CR_UNDECIDED : CR_IS_TEXT;
    self->last_byte = '\0';
    self->has_warned = false;
    self->batch_has_file = false;
    self->is_past_header = false;
    table_start_file(&self->table, self->settings, self->next.file, self->rejects);
    return true;
}

/* Reads once from the current file, and appends to the text. Returns false if the input fails. */
static bool read_more(reader *self, char *text) {
    size_t from = self->end;
    ssize_t got = stream_read(&self->input, text + from);
    if (got < 0 && self->lone_cr == CR_UNDECIDED) {
        /* Lines that waited for the decision go first. The next read fails again. */
        handle_lone_crs(self, text, from, true);
        return true;
    }
    if (got < 0) {
        return false;
    }
    self->end += (size_t)got;
    bool is_at_end = !stream_is_open(&self->input);
    handle_lone_crs(self, text, from, is_at_end);
    if (is_at_end) {
        end_last_line(self, text);
    }
    return true;
}

/* Whether a batch that has lines should wait for more. Only a large batch ever does. */
static bool should_gather_more(const reader *self, batch *lines, uint64_t began_us) {
    return !self->next_needs_new_batch &&
           batch_has_room(lines, self->end + lines->spare_size,
                          source_unread(&self->input.files)) &&
           stream_is_ready(&self->input, batch_max_wait_us(lines, clock_us() - began_us));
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
        if (lines->count == 0) {
            began_us = clock_us();
        }
        take_lines(self, lines);
        bool is_open = stream_is_open(&self->input);
        bool is_finished = self->failed || (!is_open && self->input.files.path_count == 0);
        if (is_finished || (lines->count > 0 && !should_gather_more(self, lines, began_us))) {
            break;
        }
        if (lines->count == 0) {
            move_to_front(self, lines->text);
        }
        self->failed = !(is_open ? read_more(self, lines->text) : open_next_file(self));
    }
    return lines->count > 0;
}

void reader_take_back(reader *self, const batch *lines) {
    self->start = lines->rows[0].offset;
    self->next = batch_position(lines, 0);
}

seen_item reader_leftover(const reader *self, const batch *lines) {
    const char *start = lines->text + self->start;
    if (self->searched == self->end) {
        return (seen_item){start, 0}; /* A long unfinished line is not searched at every read. */
    }
    return (seen_item){start,
                       whole_lines_size(start, self->end - self->start, self->settings->line_end)};
}

void reader_each_waiting_line(const reader *self, const batch *lines, text_fn take, void *context) {
    seen_item rest = {lines->text + self->start, self->end - self->start};
    if (self->lone_cr != CR_UNDECIDED ||
        meaning_of_cr(self->settings, rest.data, rest.size, true) == CR_IS_TEXT) {
        seen_item leftover = reader_leftover(self, lines);
        take(context, leftover.data, leftover.size);
        return;
    }
    /* The decision may yet go the other way, so the CRs cannot be converted in place. */
    while (text_contains(rest, "\r")) {
        size_t size = first_line_size(rest, '\r');
        take(context, rest.data, size - 1);
        take(context, "\n", 1);
        rest = text_after(rest, size);
        if (text_starts_with(rest, "\n")) {
            rest = text_after(rest, 1); /* A quoted cell may hold a CRLF. */
        }
    }
}
