#include "input/decoder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "input/batch.h"

enum {
    STYLE_SAMPLE = 4096,
    CLEAR_LEAD = 3
};

void decoder_reset(decoder *self) {
    if (self->encoding != NULL) {
        iconv_close(self->converter);
    }
    free(self->raw);
    *self = (decoder){0};
}

/* A character that a read cut in two stays behind for the next. */
static ssize_t convert(decoder *self, char *text) {
    char *in = self->raw;
    char *out = text;
    size_t room = MAX_DECODED_SIZE;
    self->broken =
        iconv(self->converter, &in, &self->raw_size, &out, &room) == SIZE_MAX && errno != EINVAL;
    memmove(self->raw, in, self->raw_size);
    return out - text;
}

static ssize_t read_encoded(decoder *self, source *input, char *text) {
    if (!self->broken) {
        ssize_t got = source_read(input, self->raw + self->raw_size, READ_SIZE - self->raw_size);
        if (got > 0) {
            self->raw_size += (size_t)got;
            return convert(self, text);
        }
        if (got < 0 || self->raw_size == 0) {
            return got;
        }
    }
    say("cannot read all of %s: it is not valid %s from byte %llu on", shown(input->name).text,
        self->encoding, (unsigned long long)(input->done - input->done_before - self->raw_size));
    return -1;
}

static ssize_t start_converting(decoder *self, const signature *mark, char *text, size_t size) {
    self->raw = malloc(READ_SIZE);
    self->converter = iconv_open("UTF-8", mark->encoding);
    self->encoding = (intptr_t)self->converter != -1 ? mark->encoding : NULL;
    if (self->raw == NULL || self->encoding == NULL) {
        say("cannot convert from %s: %s", mark->encoding, strerror(errno));
        return -1;
    }
    self->raw_size = size - mark->size;
    memcpy(self->raw, text + mark->size, self->raw_size);
    return convert(self, text);
}

static ssize_t read_start(decoder *self, source *input, char *text) {
    memcpy(text, self->start, self->start_size);
    ssize_t got = source_read(input, text + self->start_size, READ_SIZE - self->start_size);
    if (got < 0) {
        return -1;
    }
    size_t size = self->start_size + (size_t)got;
    if (got > 0 && signature_is_open(text, size, input->line_end)) {
        memcpy(self->start, text, size);
        self->start_size = size;
        return 0;
    }
    self->past_start = true;
    const signature *found = signature_of(text, size, input->line_end);
    if (found == NULL) {
        return (ssize_t)size;
    }
    if (signature_refuses(found, input->name)) {
        return -1;
    }
    if (strcmp(found->magic, UTF8_BOM) != 0) {
        return start_converting(self, found, text, size);
    }
    memmove(text, text + found->size, size - found->size);
    return (ssize_t)(size - found->size);
}

static bool is_lone_cr(const char *text, size_t at, size_t size) {
    return text[at] == '\r' && (at + 1 == size || text[at + 1] != '\n');
}

/* A CR file may have an LF within a cell, and an LF file stray CRs. So CR wins only if it is the
 * commoner among the first ends to arrive, and by a clear lead if those close with an LF, as an
 * editor may leave them. */
static line_style style_of(const char *text, size_t size) {
    size_t lone_crs = 0;
    size_t lfs = 0;
    for (size_t i = 0; i < size && (i < STYLE_SAMPLE || lone_crs + lfs < 3); i++) {
        lone_crs += is_lone_cr(text, i, size);
        lfs += text[i] == '\n';
    }
    if (lone_crs + lfs == 0) {
        return LINES_UNKNOWN;
    }
    size_t lead = text[size - 1] == '\n' ? CLEAR_LEAD : 1;
    return lone_crs >= lfs + lead ? LINES_CR : LINES_LF;
}

/* A CR that came last ends its line at once. If an LF follows after all, that one is dropped. */
static size_t replace_lone_crs(decoder *self, char *text, size_t size) {
    if (self->after_cr && text[0] == '\n') {
        memmove(text, text + 1, --size);
    }
    self->after_cr = size > 0 && text[size - 1] == '\r';
    for (size_t i = 0; i < size; i++) {
        if (is_lone_cr(text, i, size)) {
            text[i] = '\n';
        }
    }
    return size;
}

ssize_t decoder_read(decoder *self, source *input, char *text) {
    ssize_t got = 0;
    if (!self->past_start) {
        got = read_start(self, input, text);
    } else if (self->encoding != NULL) {
        got = read_encoded(self, input, text);
    } else {
        got = source_read(input, text, READ_SIZE);
    }
    if (got <= 0 || input->line_end != '\n') {
        return got;
    }
    if (self->style == LINES_UNKNOWN) {
        self->style = style_of(text, (size_t)got);
    }
    return self->style == LINES_CR ? (ssize_t)replace_lone_crs(self, text, (size_t)got) : got;
}
