#include "input/bytes/stream.h"

#include <string.h>

static void forget_file(stream *self) {
    unpacker_reset(&self->unpacker);
    decoder_reset(&self->decoder);
    line_ends_reset(&self->ends);
    self->start_size = 0;
    self->past_start = false;
}

bool stream_open_next(stream *self) {
    forget_file(self);
    return source_open_next(&self->files);
}

void stream_close(stream *self) {
    source_close(&self->files);
    forget_file(self);
}

bool stream_is_ready(const stream *self, uint64_t wait_us) {
    return self->failed || unpacker_has_more(&self->unpacker) ||
           source_is_ready(&self->files, wait_us);
}

bool stream_has_more(const stream *self) {
    return self->ends.held_size > 0 || unpacker_has_more(&self->unpacker) ||
           source_unread(&self->files) > 0;
}

static ssize_t read_bytes(stream *self, char *bytes, size_t room) {
    return unpacker_read(&self->unpacker, &self->files, bytes, room);
}

static ssize_t read_encoded(stream *self, char *text) {
    decoder *codes = &self->decoder;
    if (!codes->broken) {
        ssize_t got = read_bytes(self, codes->raw + codes->raw_size, READ_SIZE - codes->raw_size);
        if (got < 0) {
            return -1;
        }
        if (stream_is_open(self) || codes->raw_size == 0) {
            return (ssize_t)decoder_convert(codes, (size_t)got, text);
        }
    }
    decoder_say_broken(codes, self->files.name);
    return -1;
}

/* `text` holds the first `size` bytes. What was packed has a start of its own. */
static ssize_t follow_signature(stream *self, const signature *found, char *text, size_t size) {
    const char *file = self->files.name;
    if (found->format != NULL && self->unpacker.format != NULL) {
        say("cannot read %s: it is compressed twice; use: %s FILE | seen ...", shown(file).text,
            self->unpacker.format->tool);
        return -1;
    }
    if (found->format != NULL) {
        self->past_start = false;
        self->start_size = 0;
        return unpacker_start(&self->unpacker, found->format, text, size) ? 0 : -1;
    }
    if (signature_refuses(found, file)) {
        return -1;
    }
    size -= found->size;
    if (strcmp(found->encoding, "UTF-8") == 0) {
        memmove(text, text + found->size, size);
        return (ssize_t)size;
    }
    if (!decoder_start(&self->decoder, found->encoding, found->size)) {
        return -1;
    }
    memcpy(self->decoder.raw, text + found->size, size);
    return (ssize_t)decoder_convert(&self->decoder, size, text);
}

static ssize_t read_start(stream *self, char *text) {
    memcpy(text, self->start, self->start_size);
    ssize_t got = read_bytes(self, text + self->start_size, READ_SIZE - self->start_size);
    if (got < 0) {
        return -1;
    }
    size_t size = self->start_size + (size_t)got;
    if (stream_is_open(self) && signature_is_open(text, size, self->files.line_end)) {
        memcpy(self->start, text, size);
        self->start_size = size;
        return 0;
    }
    self->past_start = true;
    const signature *found = signature_of(text, size, self->files.line_end);
    return found != NULL ? follow_signature(self, found, text, size) : (ssize_t)size;
}

static ssize_t read_text(stream *self, char *text) {
    if (!self->past_start) {
        return read_start(self, text);
    }
    return self->decoder.encoding != NULL ? read_encoded(self, text)
                                          : read_bytes(self, text, READ_SIZE);
}

ssize_t stream_read(stream *self, char *text) {
    if (self->failed || self->files.line_end != '\n') {
        return self->failed ? -1 : read_text(self, text);
    }
    size_t held = self->ends.held_size;
    if (held > 0 && !stream_is_ready(self, PAUSE_US)) {
        return line_ends_pass(&self->ends, self->files.name, text, 0, TEXT_PAUSED);
    }
    ssize_t got = read_text(self, text + held);
    if (got < 0 && held == 0) {
        return -1;
    }
    self->failed = got < 0; /* the lines that were held still go first */
    return line_ends_pass(&self->ends, self->files.name, text, self->failed ? 0 : (size_t)got,
                          self->failed || !stream_is_open(self) ? TEXT_ENDED : TEXT_GOES_ON);
}
