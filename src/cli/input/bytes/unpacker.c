#include "input/bytes/unpacker.h"

#include <stdlib.h>
#include <string.h>

#include "base/signals.h"
#include "input/bytes/signature.h"

bool unpacker_start(unpacker *self, const codec *format, const char *start, size_t size) {
    *self = (unpacker){.format = format, .packed = malloc(READ_SIZE)};
    if (self->packed == NULL) {
        say("out of memory");
        return false;
    }
    self->buffers = (codec_buffers){.in = memcpy(self->packed, start, size), .in_size = size};
    return true;
}

static void end_member(unpacker *self) {
    if (self->state != NULL) {
        self->format->end(self->state);
        self->state = NULL;
    }
}

void unpacker_reset(unpacker *self) {
    end_member(self);
    free(self->packed);
    *self = (unpacker){0};
}

static bool has_failed(const unpacker *self) {
    return self->result == CODEC_DAMAGED || self->result == CODEC_TOO_LARGE;
}

bool unpacker_has_more(const unpacker *self) {
    return self->buffers.in_size > 0 || self->has_output || has_failed(self);
}

static ssize_t fail(const unpacker *self, const source *input) {
    const codec *format = self->format;
    message cause = message_of("its %s data %s", format->name,
                               has_failed(self) ? "is damaged" : "ends early, so it is cut short");
    if (self->result == CODEC_TOO_LARGE) {
        cause =
            message_of("it needs too much memory to unpack; use: %s FILE | seen ...", format->tool);
    }
    say("cannot read all of %s: %s", shown(input->name).text, cause.text);
    return -1;
}

/* Leaves `state` NULL if no member has begun yet. Returns false after an error that it has told. */
static bool start_member(unpacker *self, const source *input) {
    codec_buffers *buffers = &self->buffers;
    for (; buffers->in_size > 0 && *buffers->in == '\0'; buffers->in_size--) {
        buffers->in++; /* tapes and xz pad between members */
    }
    if (buffers->in_size == 0) {
        return true;
    }
    /* A skippable frame passes for zstd's, though what follows it may be lz4. */
    if (signature_refuses(signature_of(buffers->in, buffers->in_size, '\0'), input->name)) {
        return false;
    }
    self->state = self->format->start();
    self->result = self->state != NULL ? CODEC_MORE : CODEC_TOO_LARGE;
    return true;
}

ssize_t unpacker_read(unpacker *self, source *input, char *bytes, size_t room) {
    if (self->format == NULL) {
        return source_read(input, bytes, room);
    }
    if (has_failed(self) || signals_stop() != 0) {
        return has_failed(self) ? fail(self, input) : -1;
    }
    codec_buffers *buffers = &self->buffers;
    if (!unpacker_has_more(self)) {
        ssize_t got = source_read(input, self->packed, READ_SIZE);
        if (got <= 0) {
            return got == 0 && self->state != NULL ? fail(self, input) : got;
        }
        *buffers = (codec_buffers){.in = self->packed, .in_size = (size_t)got};
    }
    if (self->state == NULL && !start_member(self, input)) {
        return -1;
    }
    if (self->state == NULL) {
        return 0;
    }
    buffers->out = bytes;
    buffers->out_size = room;
    self->result = self->format->step(self->state, buffers);
    self->has_output = self->result == CODEC_MORE && buffers->out_size == 0;
    if (self->result == CODEC_END) {
        end_member(self);
    }
    return (ssize_t)(room - buffers->out_size);
}
