/* The bytes of one file, unpacked if it is compressed. */
#ifndef SEEN_CLI_INPUT_BYTES_UNPACKER_H
#define SEEN_CLI_INPUT_BYTES_UNPACKER_H

#include "input/bytes/codec.h"
#include "input/bytes/source.h"

/* Zeroed, it passes the bytes on as they are. */
typedef struct unpacker {
    const codec *format;
    void *state; /* NULL between members */
    char *packed;
    codec_buffers buffers;
    bool has_output; /* the codec may give more with no more input */
    codec_result result;
} unpacker;

/* `start` is what has been read of the file, READ_SIZE bytes at most. Says why it fails. */
bool unpacker_start(unpacker *self, const codec *format, const char *start, size_t size);

/* As source_read, but 0 may also mean that nothing is ready yet. A fault is told only after all
 * that came before it. */
ssize_t unpacker_read(unpacker *self, source *input, char *bytes, size_t room);

/* Whether the next read needs nothing from the source. */
bool unpacker_has_more(const unpacker *self);

void unpacker_reset(unpacker *self);

#endif
