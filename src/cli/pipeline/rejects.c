#include "pipeline/rejects.h"

#include "base/clock.h"
#include "base/units.h"

enum {
    SHOWN_AT_FIRST = 10,
    THEN_ONE_EVERY_MS = 60000, /* a worker runs for months, and its log should show a bad feed */
    RAW_INFOHASH_SIZE = 20
};

/* Counts a bad line, and says whether to show it. */
static bool count_reject(rejects *self) {
    uint64_t now = clock_ms();
    if (++self->count > SHOWN_AT_FIRST && now - self->last_shown_ms < THEN_ONE_EVERY_MS) {
        self->hidden++;
        return false;
    }
    self->last_shown_ms = now;
    return true;
}

void reject_line(rejects *self, position where, const char *reason) {
    if (count_reject(self)) {
        say_at(where.file, where.line, reason);
    }
}

static const char *why_invalid(const batch *lines, size_t index) {
    seen_item key = lines->keys[index];
    bool spoiled = key.size == 0 && lines->rows[index].size > RAW_INFOHASH_SIZE;
    uint8_t infohash[RAW_INFOHASH_SIZE];
    if (seen_parse_infohash(key.data, spoiled ? RAW_INFOHASH_SIZE : key.size, infohash) !=
        SEEN_OK) {
        return seen_last_error();
    }
    return "not an item of this filter's type";
}

void reject_invalid_lines(rejects *self, const batch *lines) {
    for (size_t i = 0; i < lines->count; i++) {
        if (lines->answers[i] == SEEN_INVALID && count_reject(self)) {
            position where = batch_position(lines, i);
            say_at(where.file, where.line, why_invalid(lines, i));
        }
    }
}

void rejects_report(const rejects *self) {
    if (self->hidden > 0) {
        say("rejected %s (%s not shown)", format_counted(self->count, "line").text,
            format_count(self->hidden).text);
    }
}

void spoil_raw_infohashes(batch *lines) {
    for (size_t i = 0; i < lines->count; i++) {
        if (lines->keys[i].size == RAW_INFOHASH_SIZE) {
            lines->keys[i].size = 0;
        }
    }
}

void find_invalid_infohashes(batch *lines) {
    spoil_raw_infohashes(lines);
    for (size_t i = 0; i < lines->count; i++) {
        uint8_t infohash[RAW_INFOHASH_SIZE];
        if (lines->answers[i] == SEEN_SKIPPED &&
            seen_parse_infohash(lines->keys[i].data, lines->keys[i].size, infohash) != SEEN_OK) {
            lines->answers[i] = SEEN_INVALID;
        }
    }
}
