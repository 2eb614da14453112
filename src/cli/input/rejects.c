/* Counts and reports bad lines. The first ten are shown, and after that one a minute: a worker runs
 * for months, and its log should show a bad feed without being flooded by it. */
#include "input/rejects.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/message.h"
#include "input/hashes.h"
#include "input/json_lines.h"

enum {
    SHOWN_AT_FIRST = 10,
    MAX_QUOTED_SIZE = 200,
    THEN_ONE_EVERY_MS = 60000
};

/* Counts a bad line, and returns whether to show it. */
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

void reject_row(rejects *self, const batch *lines, size_t index, const char *reason) {
    if (count_reject(self)) {
        position where = batch_position(lines, index);
        say_at(where.file, where.line, reason);
    }
}

const char *why_refused(seen_item key, uint32_t type) {
    if (type != SEEN_TYPE_INFOHASH) {
        return "not UTF-8, which the Java layout needs";
    }
    return is_infohash(key) ? "not an item of this filter's type" : seen_last_error();
}

/* If a key is no infohash because the file needs another option, such as --field, returns a message
 * that names the option. Otherwise returns NULL. */
static const char *diagnose_bad_hash(seen_item key) {
    static const struct {
        char byte;
        const char *cause;
    } hints[] = {
        {'\0', "not an infohash: it holds NUL bytes, as UTF-16 does; for NUL-ended items use -0"},
        {'\r', "not an infohash: it holds a CR, so the file mixes line ends"},
        {'\t', "not an infohash: for tab-separated columns use --field"},
        {'|', "not an infohash: for columns parted by bars use --field"},
        {',', "not an infohash: for comma-separated columns use --field"},
        {';', "not an infohash: for semicolon-separated columns use --field"},
        {' ', "not an infohash: for space-separated columns use --field with --delimiter ' '"},
    };
    if (is_json_object(key)) {
        return "not an infohash: for JSON Lines use --json with --field";
    }
    bool is_link =
        key.size > strlen("magnet:") && strncasecmp(key.data, "magnet:", strlen("magnet:")) == 0;
    if (is_link && text_contains(text_after(key, 1), "magnet:?")) {
        return TWO_TORRENTS;
    }
    for (size_t i = 0; !is_link && i < sizeof hints / sizeof *hints; i++) {
        if (memchr(key.data, hints[i].byte, key.size) != NULL &&
            (hints[i].byte == '\0' || holds_hash(key))) {
            return hints[i].cause;
        }
    }
    return NULL;
}

/* Returns the most helpful reason for a row's answer of SEEN_INVALID. */
static const char *why_invalid(const batch *lines, size_t index, uint32_t type) {
    seen_item key = lines->keys[index];
    /* A key with a hidden_fault that was found only after reading has been emptied. */
    if (key.size == 0 && type == SEEN_TYPE_INFOHASH) {
        return "not one infohash or magnet link";
    }
    const char *cause = type == SEEN_TYPE_INFOHASH ? diagnose_bad_hash(key) : NULL;
    return cause != NULL ? cause : why_refused(key, type);
}

void reject_invalid_lines(rejects *self, const batch *lines, uint32_t type) {
    for (size_t i = 0; i < lines->count; i++) {
        if (lines->answers[i] != SEEN_INVALID) {
            continue;
        }
        if (self->of_payloads && batch_line(lines, i).size > SEEN_MAX_PAYLOAD) {
            self->too_long++;
            reject_row(self, lines, i,
                       message_of("the line is longer than the %s bytes that a queue takes",
                                  format_count(SEEN_MAX_PAYLOAD).text)
                           .text);
        } else {
            reject_row(self, lines, i, why_invalid(lines, i, type));
        }
    }
}

void reject_unforgotten_lines(rejects *self, const batch *lines, const char *reason) {
    for (size_t i = 0; i < lines->count; i++) {
        if (lines->answers[i] == SEEN_BUSY && count_reject(self)) {
            seen_item line = batch_line(lines, i);
            message quoted =
                message_of("%.*s", (int)MIN(line.size, MAX_QUOTED_SIZE), (const char *)line.data);
            position where = batch_position(lines, i);
            say_at(where.file, where.line,
                   message_of("'%s' stays seen: %s", printable(quoted.text).text, reason).text);
        }
    }
}

void rejects_report(const rejects *self) {
    if (self->too_long > 0) {
        say("left out %s too long to queue", format_counted(self->too_long, "line").text);
    }
    if (self->hidden > 0) {
        say("rejected %s (%s not shown)", format_counted(self->count, "line").text,
            format_count(self->hidden).text);
    }
}
