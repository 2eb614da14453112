#include "pipeline/backlog.h"

#include <string.h>

enum {
    /* Two minutes of 4,000 infohashes a second. With their keys and rows, that is under 64 MiB. */
    MAX_LINES = 500000,
    MAX_TEXT = 20 << 20
};

/* A command on regular files ends when the master is back, whatever it does meanwhile. Saved rows
 * get the header row of the file that is being read, so there must be only one. */
bool backlog_suits(const settings *given, const source *input) {
    return given->on_error == SEEN_SKIPPED && given->retry_for_ms > 0 && !input->regular &&
           input->path_count == 1;
}

bool backlog_is_crowded(const backlog *self) {
    return self->lines.count > MAX_LINES / 2 || self->text_size > MAX_TEXT / 2 ||
           self->lines.spare_size > MAX_TEXT / 2;
}

static bool has_room(backlog *self, const batch *lines) {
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
    return batch_take_spare(&self->lines, 0) != NULL;
}

bool backlog_add(backlog *self, const batch *lines) {
    if (!has_room(self, lines)) {
        return false;
    }
    batch *kept = &self->lines;
    kept->line_end = lines->line_end;
    kept->stretches[0] = (stretch){.start = {"postponed lines", 1}};
    kept->stretch_count = 1;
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
    self->lines.count = self->lines.spare_size = self->text_size = 0;
    journal_clear(self->journal, JOURNAL_POSTPONED);
}

void backlog_free(backlog *self) {
    batch_free(&self->lines);
    self->lines = (batch){0};
}
