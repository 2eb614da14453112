#include "input/bytes/codec.h"

#include <bzlib.h>
#include <lzma.h>
#include <stdlib.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

enum {
    GZIP_WINDOW = 16 + MAX_WBITS, /* zlib's way to ask for the gzip wrapper */
    XZ_MEMORY = 129 << 20         /* twice that of xz -9, and what zstd allows by default */
};

/* Three of the libraries give their streams the same members, of different types. */
#define LEND(stream, buffers)                                                                      \
    ((stream)->next_in = (void *)(buffers)->in, (stream)->avail_in = (buffers)->in_size,           \
     (stream)->next_out = (void *)(buffers)->out, (stream)->avail_out = (buffers)->out_size)
#define LEFT_BY(stream)                                                                            \
    ((codec_buffers){(char *)(stream)->next_in, (stream)->avail_in, (char *)(stream)->next_out,    \
                     (stream)->avail_out})

static void *inflate_start(int window) {
    z_stream *stream = calloc(1, sizeof *stream);
    if (stream != NULL && inflateInit2(stream, window) != Z_OK) {
        free(stream);
        return NULL;
    }
    return stream;
}

static void *gzip_start(void) {
    return inflate_start(GZIP_WINDOW);
}

static void *zlib_start(void) {
    return inflate_start(MAX_WBITS);
}

static codec_result inflate_step(void *state, codec_buffers *buffers) {
    z_stream *stream = state;
    LEND(stream, buffers);
    int result = inflate(stream, Z_SYNC_FLUSH);
    *buffers = LEFT_BY(stream);
    switch (result) {
    case Z_OK:
    case Z_BUF_ERROR:
        return CODEC_MORE;
    case Z_STREAM_END:
        return CODEC_END;
    default:
        return result == Z_MEM_ERROR ? CODEC_TOO_LARGE : CODEC_DAMAGED;
    }
}

static void inflate_end(void *state) {
    inflateEnd(state);
    free(state);
}

static void *bzip2_start(void) {
    bz_stream *stream = calloc(1, sizeof *stream);
    if (stream != NULL && BZ2_bzDecompressInit(stream, 0, 0) != BZ_OK) {
        free(stream);
        return NULL;
    }
    return stream;
}

static codec_result bzip2_step(void *state, codec_buffers *buffers) {
    bz_stream *stream = state;
    LEND(stream, buffers);
    int result = BZ2_bzDecompress(stream);
    *buffers = LEFT_BY(stream);
    switch (result) {
    case BZ_OK:
        return CODEC_MORE;
    case BZ_STREAM_END:
        return CODEC_END;
    default:
        return result == BZ_MEM_ERROR ? CODEC_TOO_LARGE : CODEC_DAMAGED;
    }
}

static void bzip2_end(void *state) {
    BZ2_bzDecompressEnd(state);
    free(state);
}

static void *xz_start(void) {
    lzma_stream *stream = calloc(1, sizeof *stream);
    if (stream != NULL && lzma_stream_decoder(stream, XZ_MEMORY, 0) != LZMA_OK) {
        free(stream);
        return NULL;
    }
    return stream;
}

static void *lzma_start(void) {
    lzma_stream *stream = calloc(1, sizeof *stream);
    if (stream != NULL && lzma_alone_decoder(stream, XZ_MEMORY) != LZMA_OK) {
        free(stream);
        return NULL;
    }
    return stream;
}

static codec_result xz_step(void *state, codec_buffers *buffers) {
    lzma_stream *stream = state;
    LEND(stream, buffers);
    lzma_ret result = lzma_code(stream, LZMA_RUN);
    *buffers = LEFT_BY(stream);
    switch (result) {
    case LZMA_OK:
    case LZMA_BUF_ERROR:
        return CODEC_MORE;
    case LZMA_STREAM_END:
        return CODEC_END;
    case LZMA_MEM_ERROR:
    case LZMA_MEMLIMIT_ERROR:
        return CODEC_TOO_LARGE;
    default:
        return CODEC_DAMAGED;
    }
}

static void xz_end(void *state) {
    lzma_end(state);
    free(state);
}

static void *zstd_start(void) {
    return ZSTD_createDStream();
}

static codec_result zstd_step(void *state, codec_buffers *buffers) {
    /* A call that fails does not count its output, so each stops after one block. */
    ZSTD_inBuffer in = {buffers->in, 0, 0};
    ZSTD_outBuffer out = {buffers->out, buffers->out_size, 0};
    size_t wanted = ZSTD_decompressStream(state, &out, &in);
    if (out.pos == 0 && wanted > 0 && !ZSTD_isError(wanted)) {
        size_t block = wanted > 3 ? wanted - 3 : wanted; /* the hint includes the next header */
        in.size = block < buffers->in_size ? block : buffers->in_size;
        wanted = ZSTD_decompressStream(state, &out, &in);
    }
    *buffers = (codec_buffers){buffers->in + in.pos, buffers->in_size - in.pos,
                               buffers->out + out.pos, out.size - out.pos};
    switch (ZSTD_getErrorCode(wanted)) {
    case ZSTD_error_no_error:
        return wanted == 0 ? CODEC_END : CODEC_MORE;
    case ZSTD_error_memory_allocation:
    case ZSTD_error_frameParameter_windowTooLarge:
        return CODEC_TOO_LARGE;
    default:
        return CODEC_DAMAGED;
    }
}

static void zstd_end(void *state) {
    ZSTD_freeDStream(state);
}

const codec gzip_codec = {"gzip", "zcat", gzip_start, inflate_step, inflate_end};
const codec zlib_codec = {"zlib", "pigz -dzc", zlib_start, inflate_step, inflate_end};
const codec bzip2_codec = {"bzip2", "bzcat", bzip2_start, bzip2_step, bzip2_end};
const codec xz_codec = {"xz", "xzcat", xz_start, xz_step, xz_end};
const codec lzma_codec = {"lzma", "lzcat", lzma_start, xz_step, xz_end};
const codec zstd_codec = {"zstd", "zstdcat --long=31", zstd_start, zstd_step, zstd_end};

codec_result codec_try(const codec *format, seen_item bytes) {
    void *state = format->start();
    if (state == NULL) {
        return CODEC_TOO_LARGE;
    }
    char unused[4096];
    codec_buffers buffers = {.in = (char *)bytes.data, .in_size = bytes.size};
    codec_result result;
    do {
        buffers.out = unused;
        buffers.out_size = sizeof unused;
        result = format->step(state, &buffers);
    } while (result == CODEC_MORE && buffers.out_size == 0);
    format->end(state);
    return result;
}
