/* The first stage: each file as text whose lines end with LF or CRLF.
 *
 *   source -> unpacker -> decoder -> line_ends
 *
 * Plain input is read in place, and only its start is looked at. */
#ifndef SEEN_CLI_INPUT_BYTES_STREAM_H
#define SEEN_CLI_INPUT_BYTES_STREAM_H

#include "input/bytes/decoder.h"
#include "input/bytes/line_ends.h"
#include "input/bytes/signature.h"
#include "input/bytes/unpacker.h"

enum {
    MAX_TEXT_SIZE = MAX_HELD_SIZE + MAX_DECODED_SIZE, /* of one read */
    PAUSE_US = 1000000 /* after which a pipe counts as live, and waiting for an answer */
};

typedef struct stream {
    source files;
    unpacker unpacker;
    decoder decoder;
    line_ends ends;
    char start[SIGNATURE_SAMPLE]; /* the first bytes, while they could become a signature */
    size_t start_size;
    bool past_start;
    bool failed;
} stream;

/* Opens the next file, or says why not. */
bool stream_open_next(stream *self);

/* False between files. */
static inline bool stream_is_open(const stream *self) {
    return self->files.fd >= 0 || self->failed;
}

/* Reads once at most, and gives up to MAX_TEXT_SIZE bytes, perhaps none. Returns -1 after a signal,
 * or an error that it has told. */
ssize_t stream_read(stream *self, char *text);

/* As source_is_ready. */
bool stream_is_ready(const stream *self, uint64_t wait_us);

/* Whether more text is known to follow. */
bool stream_has_more(const stream *self);

void stream_close(stream *self);

#endif
