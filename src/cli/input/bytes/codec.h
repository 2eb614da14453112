/* The compressed formats, each through its own library. libarchive would do for them all, but it
 * does not check gzip's CRC, and it drops the good lines of its last block on an error. */
#ifndef SEEN_CLI_INPUT_BYTES_CODEC_H
#define SEEN_CLI_INPUT_BYTES_CODEC_H

#include <stdbool.h>

#include "seen.h"

/* A step advances each pointer, and lowers each size, by what it used. */
typedef struct codec_buffers {
    char *in;
    size_t in_size;
    char *out;
    size_t out_size;
} codec_buffers;

typedef enum codec_result {
    CODEC_MORE,
    CODEC_END, /* of one member; another may follow, and needs a new state */
    CODEC_DAMAGED,
    CODEC_TOO_LARGE /* for memory */
} codec_result;

typedef struct codec {
    const char *name;
    const char *tool;
    void *(*start)(void); /* NULL when out of memory */
    codec_result (*step)(void *state, codec_buffers *buffers);
    void (*end)(void *state);
} codec;

extern const codec gzip_codec, zlib_codec, bzip2_codec, xz_codec, lzma_codec, zstd_codec;

/* Unpacks `bytes`, keeps nothing, and returns how that ended. */
codec_result codec_try(const codec *format, seen_item bytes);

#endif
