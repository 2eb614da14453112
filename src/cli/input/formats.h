/* Recognises a file's format by its signature, which is its first bytes, and unpacks the formats
 * that are compressed. Nothing here reads a file: stream.c passes the bytes in. */
#ifndef SEEN_CLI_INPUT_FORMATS_H
#define SEEN_CLI_INPUT_FORMATS_H

#include <sys/types.h>

#include "input/text.h"

/* ---- Signatures ---- */

enum {
    SIGNATURE_SAMPLE = 265 /* The most bytes that are needed to tell a format. Tar needs all. */
};

typedef struct codec codec;

/* A format other than plain text. One of the last three members says what to do with the file. */
typedef struct signature {
    const char *magic;    /* '_' stands for any byte, and '?' for any byte but NUL. */
    size_t size;          /* of `magic` */
    const char *refusal;  /* Stop, with these words on what the file is and how to convert it. */
    const char *encoding; /* Drop the magic, a byte-order mark, and convert from this encoding. */
    const codec *codec;   /* Unpack the file. */
} signature;

/* Returns the format of a file that begins with `start`, or NULL for plain text. If `line_end` is
 * NUL the items are raw bytes, so no encoding is recognised. */
const signature *signature_of(const char *start, size_t size, char line_end);

/* The same for a file with a name. Brotli has no magic, so only the ending ".br" shows it. */
const signature *signature_of_file(const char *path, const char *start, size_t size, char line_end);

/* Whether to wait for more bytes before calling signature_of. A whole line of text never waits, so
 * that a live pipe is answered at once. */
bool signature_needs_more(const char *start, size_t size, char line_end);

/* Whether the format cannot be read as lines. If so, it tells the user. `format` may be NULL. */
bool signature_refuses(const signature *format, const char *file);

/* ---- Unpacking ---- */

/* The input and the room for output. A codec advances both past the bytes that it has used. */
typedef struct codec_buffers {
    char *in;
    size_t in_size;
    char *out;
    size_t out_size;
} codec_buffers;

typedef enum codec_result {
    CODEC_NEEDS_INPUT,
    CODEC_OUTPUT_FULL,
    CODEC_MEMBER_ENDED,
    CODEC_DAMAGED,
    CODEC_OUT_OF_MEMORY
} codec_result;

/* Unpacks one file. A file may hold several compressed streams in a row, called members. To start,
 * set `codec` and zero the rest. Whenever unpacker_has_more is false, set the input buffer. */
typedef struct unpacker {
    const codec *codec;
    union codec_state *state; /* NULL between members */
    codec_buffers buffers;
    codec_result result; /* of the last step */
} unpacker;

/* Whether unpacker_read has something to give, or an error to report, without new input. */
bool unpacker_has_more(const unpacker *self);

/* Unpacks up to `room` bytes, perhaps none, and returns their number. It reports damage, and
 * returns -1, only once all the bytes before the damage have been given. */
ssize_t unpacker_read(unpacker *self, const char *file, char *bytes, size_t room);

/* Call at the end of the file. Returns false, with a message, if the last member is cut short. */
bool unpacker_finish(const unpacker *self, const char *file);

/* Returns the shell command that unpacks this format, for use in a message. */
const char *unpacker_command(const unpacker *self);

void unpacker_free(unpacker *self);

#endif
