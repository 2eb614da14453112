#include "input/bytes/decoder.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool decoder_start(decoder *self, const char *encoding, size_t mark_size) {
    *self = (decoder){.raw = malloc(READ_SIZE), .done = mark_size};
    self->converter = iconv_open("UTF-8", encoding);
    self->encoding = (intptr_t)self->converter != -1 ? encoding : NULL;
    if (self->raw == NULL || self->encoding == NULL) {
        say("cannot convert from %s: %s", encoding, strerror(errno));
        return false;
    }
    return true;
}

size_t decoder_convert(decoder *self, size_t added, char *text) {
    char *in = self->raw;
    char *out = text;
    size_t room = MAX_DECODED_SIZE;
    self->raw_size += added;
    self->broken =
        iconv(self->converter, &in, &self->raw_size, &out, &room) == SIZE_MAX && errno != EINVAL;
    self->done += (uint64_t)(in - self->raw);
    memmove(self->raw, in, self->raw_size);
    return (size_t)(out - text);
}

void decoder_say_broken(const decoder *self, const char *file) {
    say("cannot read all of %s: it is not valid %s from byte %" PRIu64 " on", shown(file).text,
        self->encoding, self->done);
}

void decoder_reset(decoder *self) {
    if (self->encoding != NULL) {
        iconv_close(self->converter);
    }
    free(self->raw);
    *self = (decoder){0};
}
