/* This file copies postponed lines, with their keys, into a batch that outlives the reader's. */
#include "pipeline/backlog.h"

#include <string.h>

enum {
    /* This is room for two minutes of 4,000 infohashes a second. With their keys and rows, those
     * take under 64 MiB. */
    MAX_LINES = 500000,
    MAX_TEXT = 20 << 20
};

/* Regular files gain nothing from a backlog, since the command cannot end before the master is
 * back. There must be only one input, since spilled rows get the current input's header row. */
bool backlog_suits(const settings *given, const source *input) {
    return given->on_error == SEEN_SKIPPED && given->retry_for_ms > 0 && !input->regular &&
           input->path_count == 1;
}

bool backlog_is_half_full(const backlog *self) {
    return self->lines.count > MAX_LINES / 2 || self->text_size > MAX_TEXT / 2 ||
           self->lines.spare_size > MAX_TEXT / 2;
}

/* Returns whether the unanswered rows of `lines` fit. The memory is reserved at the first call. */
static bool make_room(backlog *self, const batch *lines) {
    size_t count = self->lines.count;
    size_t text_size = self->text_size;
    size_t keys_size = self->lines.spare_size;
    for (size_t i = 0; i < lines->count; i++) {
        if (is_unanswered(lines->answers[i])) {
            count++;
            text_size += lines->rows[i].size;
            keys_size += lines->keys[i].size;
        }
    }
    if (count > MAX_LINES || text_size > MAX_TEXT || keys_size > MAX_TEXT) {
        return false;
    }
    batch_policy room = {.max_lines = MAX_LINES, .budget = MAX_TEXT};
    if (self->lines.text == NULL && !batch_init(&self->lines, room)) {
        backlog_free(self);
        return false;
    }
    return batch_take_spare(&self->lines, 0) != NULL; /* reserves the memory for keys */
}

bool backlog_add(backlog *self, const batch *lines) {
    if (!make_room(self, lines)) {
        return false;
    }
    batch *kept = &self->lines;
    kept->line_end = lines->line_end;
    /* A message about one of these lines gives this in place of a file's name. */
    kept->ranges[0] = (line_range){.start = {"postponed lines", 1}};
    kept->range_count = 1;
    for (size_t i = 0; i < lines->count; i++) {
        if (is_unanswered(lines->answers[i])) {
            row line = lines->rows[i];
            seen_item key = lines->keys[i];
            memcpy(kept->text + self->text_size, lines->text + line.offset, line.size);
            key.data = memcpy(batch_take_spare(kept, key.size), key.data, key.size);
            kept->rows[kept->count] = (row){(uint32_t)self->text_size, line.size};
            kept->keys[kept->count] = key;
            kept->answers[kept->count++] = lines->answers[i];
            self->text_size += line.size;
        }
    }
    journal_extend(self->journal, JOURNAL_POSTPONED, kept->text, self->text_size);
    return true;
}

void backlog_clear(backlog *self) {
    self->lines.count = 0;
    self->lines.spare_size = 0;
    self->text_size = 0;
    journal_clear(self->journal, JOURNAL_POSTPONED);
}

void backlog_free(backlog *self) {
    batch_free(&self->lines);
    self->lines = (batch){0};
}
