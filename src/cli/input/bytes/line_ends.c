#include "input/bytes/line_ends.h"

#include <stdlib.h>
#include <string.h>

#include "base/message.h"

enum {
    SAMPLE_SIZE = 4096,
    SAMPLE_ENDS = 3,
    CLEAR_LEAD = 3
};

void line_ends_reset(line_ends *self) {
    free(self->held);
    *self = (line_ends){0};
}

static bool has_full_sample(const line_ends *self) {
    size_t ends = self->lone_crs + self->lfs;
    return (self->sampled >= SAMPLE_SIZE && ends >= SAMPLE_ENDS) ||
           (self->sampled >= MAX_HELD_SIZE && ends > 0);
}

static void sample(line_ends *self, const char *text, size_t size) {
    for (size_t i = 0; i < size && !has_full_sample(self); i++) {
        self->lone_crs += self->last == '\r' && text[i] != '\n';
        self->lfs += text[i] == '\n';
        self->last = text[i];
        self->sampled++;
    }
}

/* A CR file may have an LF within a cell, and an LF file stray CRs. So CR wins only if it is the
 * commoner, and by a clear lead if the sample closes with an LF, as an editor may leave a file. */
static line_style likeliest_style(const line_ends *self) {
    size_t lone_crs = self->lone_crs + (self->last == '\r' && !has_full_sample(self));
    return lone_crs >= self->lfs + (self->last == '\n' ? CLEAR_LEAD : 1) ? LINES_CR : LINES_LF;
}

/* Each CR ends its line at once, and an LF after it is dropped. */
static size_t replace_crs(line_ends *self, char *text, size_t size) {
    size_t kept = 0;
    for (size_t i = 0; i < size; i++) {
        bool dropped = self->after_cr && text[i] == '\n';
        self->after_cr = text[i] == '\r';
        if (!dropped) {
            text[kept++] = (char)(self->after_cr ? '\n' : text[i]);
        }
    }
    return kept;
}

static size_t size_before_lone_cr(const char *text, size_t size) {
    size_t at = 0;
    while (at < size && (text[at] != '\r' || (at + 1 < size && text[at + 1] == '\n'))) {
        at++;
    }
    return at;
}

static ssize_t hold_from_lone_cr(line_ends *self, const char *text, size_t size) {
    size_t clear = size_before_lone_cr(text, size);
    if (clear == size) {
        return (ssize_t)size;
    }
    if (self->held == NULL && (self->held = malloc(MAX_HELD_SIZE)) == NULL) {
        say("out of memory");
        return -1;
    }
    self->held_size = size - clear;
    memcpy(self->held, text + clear, self->held_size);
    return (ssize_t)clear;
}

/* Samples the new text, and returns its size once what was held stands before it. */
static size_t take_in(line_ends *self, char *text, size_t size) {
    bool paused_in_crlf =
        self->style != LINES_UNKNOWN && self->lone_crs == 0 && size > 0 && text[0] == '\n';
    sample(self, text + self->held_size, size);
    if (paused_in_crlf) {
        size -= self->after_cr;
        memmove(text, text + self->after_cr, size);
        self->style = LINES_UNKNOWN;
        self->after_cr = false;
    } else if (self->held_size > 0) {
        memcpy(text, self->held, self->held_size);
        size += self->held_size;
        self->held_size = 0;
    }
    return size;
}

ssize_t line_ends_pass(line_ends *self, const char *file, char *text, size_t size, text_flow flow) {
    if (!self->settled) {
        size = take_in(self, text, size);
        self->settled = flow == TEXT_ENDED || has_full_sample(self);
        line_style likeliest = likeliest_style(self);
        if (self->settled && self->style != LINES_UNKNOWN && self->style != likeliest) {
            say("cannot read all of %s: it mixes CR and LF, and its first lines were cut at the "
                "wrong one; for items that hold either, use -0",
                shown(file).text);
            return -1;
        }
        self->style = self->settled || flow == TEXT_PAUSED ? likeliest : self->style;
    }
    if (self->style == LINES_UNKNOWN) {
        return hold_from_lone_cr(self, text, size);
    }
    return (ssize_t)(self->style == LINES_CR ? replace_crs(self, text, size) : size);
}
