/* This file reads the words of a request in turn, and words the errors; see cursor.h. */
#include "commands/cursor.h"

#include <inttypes.h>
#include <stdio.h>

#include "protocol/request.h"

static void fail(cursor *self) {
    self->failed = true;
    self->left = 0;
}

cursor cursor_after_key(replies *out, const seen_item *words, size_t count) {
    return (cursor){.out = out, .next = words + 2, .left = count - 2};
}

bool cursor_accept(cursor *self, const char *keyword) {
    bool is_next = self->left > 0 && word_is(*self->next, keyword);
    if (is_next) {
        (void)cursor_word(self, keyword);
    }
    return is_next;
}

seen_item cursor_word(cursor *self, const char *name) {
    if (self->left > 0) {
        self->left--;
        return *self->next++;
    }
    if (!self->failed) {
        reply_error(self->out, "ERR wrong number of arguments: no %s is given", name);
        fail(self);
    }
    return (seen_item){"", 0};
}

void cursor_refuse(cursor *self, const char *name, seen_item word, const char *expected) {
    if (!self->failed) {
        reply_error(self->out, "ERR bad %s '%.*s': expected %s", name, WORD_QUOTED(word), expected);
        fail(self);
    }
}

int64_t cursor_integer(cursor *self, const char *name, int64_t least, int64_t most) {
    seen_item word = cursor_word(self, name);
    int64_t number = 0;
    if (word_to_integer(word, &number) && number >= least && number <= most) {
        return number;
    }
    char expected[96];
    int size = snprintf(expected, sizeof expected, "a whole number, at least %" PRId64, least);
    if (most < INT64_MAX) {
        (void)snprintf(expected + size, sizeof expected - (size_t)size, " and at most %" PRId64,
                       most);
    }
    cursor_refuse(self, name, word, expected);
    return 0;
}

uint64_t cursor_at_least(cursor *self, const char *name, int64_t least) {
    return (uint64_t)cursor_integer(self, name, least, INT64_MAX);
}

bool cursor_finish(cursor *self) {
    if (self->left > 0) {
        reply_error(self->out, "ERR unknown option '%.*s'", WORD_QUOTED(*self->next));
        fail(self);
    }
    return !self->failed;
}
