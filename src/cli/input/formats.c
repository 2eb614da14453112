/* Recognises a file's format by its first bytes, and unpacks the compressed formats.
 *
 * Four compression libraries stand behind one table of codecs. libarchive could replace them, but
 * version 3.6.2, with its raw format, failed these trials:
 *
 *   - On a live pipe it gave nothing for a plain line of two bytes, nor for a flushed gzip stream.
 *   - It accepted a gzip file with a wrong CRC, and one with garbage after its end.
 *   - From a truncated gzip file it gave only whole blocks of 64 KiB, and dropped the good rest.
 *   - It took zlib data for text.
 *
 * Debian's build of it also needs libxml2, ICU, nettle and the C++ runtime. */
#include "input/formats.h"

#include <bzlib.h>
#include <lzma.h>
#include <stdlib.h>
#include <sys/param.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/message.h"

/* ---- Codecs ---- */

enum {
    GZIP_WINDOW = 16 + MAX_WBITS, /* Adding 16 is zlib's way to ask for the gzip wrapper. */
    XZ_MEMORY = 129 << 20, /* This is twice what xz -9 needs, and what zstd allows by default. */
    ZSTD_BLOCK_HEADER = 3
};

typedef union codec_state {
    z_stream zlib;
    bz_stream bzip2;
    lzma_stream xz;
    ZSTD_DStream *zstd;
} codec_state;

struct codec {
    const char *name;
    const char *command;
    bool (*start)(codec_state *state); /* Gets a zeroed state, and fails only for lack of memory. */
    codec_result (*step)(codec_state *state, codec_buffers *buffers);
    void (*end)(codec_state *state);
};

/* zlib, bzip2 and xz give the buffers in their streams the same names, but different types. */
#define SET_BUFFERS(stream, buffers)                                                               \
    do {                                                                                           \
        (stream).next_in = (void *)(buffers)->in;                                                  \
        (stream).avail_in = (buffers)->in_size;                                                    \
        (stream).next_out = (void *)(buffers)->out;                                                \
        (stream).avail_out = (buffers)->out_size;                                                  \
    } while (0)
#define BUFFERS_OF(stream)                                                                         \
    ((codec_buffers){(char *)(stream).next_in, (stream).avail_in, (char *)(stream).next_out,       \
                     (stream).avail_out})

/* Returns the result of a step that stopped in the middle of a member, without an error. */
static codec_result unfinished(const codec_buffers *buffers) {
    return buffers->out_size == 0 ? CODEC_OUTPUT_FULL : CODEC_NEEDS_INPUT;
}

static bool gzip_start(codec_state *state) {
    return inflateInit2(&state->zlib, GZIP_WINDOW) == Z_OK;
}

static bool zlib_start(codec_state *state) {
    return inflateInit(&state->zlib) == Z_OK;
}

static codec_result zlib_step(codec_state *state, codec_buffers *buffers) {
    SET_BUFFERS(state->zlib, buffers);
    int result = inflate(&state->zlib, Z_SYNC_FLUSH);
    *buffers = BUFFERS_OF(state->zlib);
    switch (result) {
    case Z_OK:
    case Z_BUF_ERROR:
        return unfinished(buffers);
    case Z_STREAM_END:
        return CODEC_MEMBER_ENDED;
    default:
        return result == Z_MEM_ERROR ? CODEC_OUT_OF_MEMORY : CODEC_DAMAGED;
    }
}

static void zlib_end(codec_state *state) {
    inflateEnd(&state->zlib);
}

static bool bzip2_start(codec_state *state) {
    return BZ2_bzDecompressInit(&state->bzip2, 0, 0) == BZ_OK;
}

static codec_result bzip2_step(codec_state *state, codec_buffers *buffers) {
    SET_BUFFERS(state->bzip2, buffers);
    int result = BZ2_bzDecompress(&state->bzip2);
    *buffers = BUFFERS_OF(state->bzip2);
    switch (result) {
    case BZ_OK:
        return unfinished(buffers);
    case BZ_STREAM_END:
        return CODEC_MEMBER_ENDED;
    default:
        return result == BZ_MEM_ERROR ? CODEC_OUT_OF_MEMORY : CODEC_DAMAGED;
    }
}

static void bzip2_end(codec_state *state) {
    BZ2_bzDecompressEnd(&state->bzip2);
}

static bool xz_start(codec_state *state) {
    return lzma_stream_decoder(&state->xz, XZ_MEMORY, 0) == LZMA_OK;
}

static bool lzma_start(codec_state *state) {
    return lzma_alone_decoder(&state->xz, XZ_MEMORY) == LZMA_OK;
}

static codec_result xz_step(codec_state *state, codec_buffers *buffers) {
    SET_BUFFERS(state->xz, buffers);
    lzma_ret result = lzma_code(&state->xz, LZMA_RUN);
    *buffers = BUFFERS_OF(state->xz);
    switch (result) {
    case LZMA_OK:
    case LZMA_BUF_ERROR:
        return unfinished(buffers);
    case LZMA_STREAM_END:
        return CODEC_MEMBER_ENDED;
    case LZMA_MEM_ERROR:
    case LZMA_MEMLIMIT_ERROR:
        return CODEC_OUT_OF_MEMORY;
    default:
        return CODEC_DAMAGED;
    }
}

static void xz_end(codec_state *state) {
    lzma_end(&state->xz);
}

static bool zstd_start(codec_state *state) {
    state->zstd = ZSTD_createDStream();
    return state->zstd != NULL;
}

/* A call to zstd that fails does not count the output that it has written. So that no good block
 * is lost, a step either takes the output that is waiting, or passes in at most one block. */
static codec_result zstd_step(codec_state *state, codec_buffers *buffers) {
    ZSTD_inBuffer in = {buffers->in, 0, 0};
    ZSTD_outBuffer out = {buffers->out, buffers->out_size, 0};
    size_t wanted = ZSTD_decompressStream(state->zstd, &out, &in);
    if (out.pos == 0 && wanted > 0 && !ZSTD_isError(wanted)) {
        /* zstd asks for the rest of the block and for the header of the next block. */
        size_t block = wanted > ZSTD_BLOCK_HEADER ? wanted - ZSTD_BLOCK_HEADER : wanted;
        in.size = MIN(block, buffers->in_size);
        wanted = ZSTD_decompressStream(state->zstd, &out, &in);
    }
    *buffers = (codec_buffers){buffers->in + in.pos, buffers->in_size - in.pos,
                               buffers->out + out.pos, out.size - out.pos};
    switch (ZSTD_getErrorCode(wanted)) {
    case ZSTD_error_no_error:
        return wanted == 0 ? CODEC_MEMBER_ENDED : unfinished(buffers);
    case ZSTD_error_memory_allocation:
    case ZSTD_error_frameParameter_windowTooLarge:
        return CODEC_OUT_OF_MEMORY;
    default:
        return CODEC_DAMAGED;
    }
}

static void zstd_end(codec_state *state) {
    ZSTD_freeDStream(state->zstd);
}

static const codec gzip_codec = {"gzip", "zcat", gzip_start, zlib_step, zlib_end};
static const codec zlib_codec = {"zlib", "pigz -dzc", zlib_start, zlib_step, zlib_end};
static const codec bzip2_codec = {"bzip2", "bzcat", bzip2_start, bzip2_step, bzip2_end};
static const codec xz_codec = {"xz", "xzcat", xz_start, xz_step, xz_end};
static const codec lzma_codec = {"lzma", "lzcat", lzma_start, xz_step, xz_end};
static const codec zstd_codec = {"zstd", "zstdcat --long=31", zstd_start, zstd_step, zstd_end};

/* ---- Signatures ---- */

enum {
    TAR_MAGIC_OFFSET = 257
};

#define MAGIC(bytes) bytes, sizeof(bytes) - 1
#define PACKED(format, tool) .refusal = "packed with " format "; use: " tool " FILE | seen ..."
#define EXPORT(what) .refusal = what "; export its keys as lines, CSV or JSON Lines"
#define NOT_TEXT(what) .refusal = what ", not text"
#define UNMARKED(name)                                                                             \
    .encoding = (name),                                                                            \
    .refusal = name " with no byte-order mark; use: iconv -f " name " -t UTF-8 FILE | seen ..."

/* The first match counts. Each magic is long enough that no line of text starts with it. */
static const signature signatures[] = {
    {MAGIC(UTF8_BOM), .encoding = "UTF-8"},
    {MAGIC("\xff\xfe\0\0"), .encoding = "UTF-32LE"},
    {MAGIC("\0\0\xfe\xff"), .encoding = "UTF-32BE"},
    {MAGIC("\xff\xfe"), .encoding = "UTF-16LE"},
    {MAGIC("\xfe\xff"), .encoding = "UTF-16BE"},

    {MAGIC("\x1f\x8b\x08"), .codec = &gzip_codec},
    {MAGIC("BZh?1AY&SY"), .codec = &bzip2_codec},
    {MAGIC("BZh?\x17rE8P\x90"), .codec = &bzip2_codec}, /* of an empty file */
    {MAGIC("\xfd\x37zXZ"), .codec = &xz_codec},
    {MAGIC("\x28\xb5\x2f\xfd"), .codec = &zstd_codec},
    {MAGIC("?*M\x18"), .codec = &zstd_codec}, /* a skippable frame, which lz4 has too */
    /* .lzma has no magic. Its header has the coder's settings, the dictionary's size, and the
     * unpacked size or all ones. The data then starts with a zero. */
    {MAGIC("_\0___\xff\xff\xff\xff\xff\xff\xff\xff\0"), .codec = &lzma_codec},
    {MAGIC("]\0________\0\0\0\0"), .codec = &lzma_codec},

    {MAGIC("\x04\x22\x4d\x18"), PACKED("lz4", "lz4cat")},
    {MAGIC("\x02\x21\x4c\x18"), PACKED("lz4", "lz4cat")}, /* the legacy format */
    {MAGIC("LZIP\x01"), PACKED("lzip", "lzip -dc")},
    {MAGIC("\x1f\x9d"), PACKED("compress", "zcat")},
    {MAGIC("\x89LZO\0"), PACKED("lzop", "lzop -dc")},
    {MAGIC("\xff\x06\0\0sNaPpY"), PACKED("Snappy", "snzip -dc")},
    {MAGIC("\x82SNAPPY\0"), PACKED("Snappy", "snzip -dc")}, /* as Java writes it */
    {MAGIC("7z\xbc\xaf\x27\x1c"), PACKED("7-Zip", "7z x -so")},
    {MAGIC("Rar!\x1a\x07"), PACKED("RAR", "unrar p -inul")},
    {MAGIC("PK\x03\x04"), PACKED("zip (if it is a spreadsheet, save it as CSV)", "unzip -p")},
    {MAGIC("PK\x05\x06"), PACKED("zip", "unzip -p")}, /* an empty archive */

    {MAGIC("\xd0\xcf\x11\xe0\xa1\xb1"), .refusal = "an Office document; save it as CSV"},
    {MAGIC("SQLite format 3\0"), EXPORT("an SQLite database")},
    {MAGIC("PGDMP\x01"), EXPORT("a PostgreSQL dump")},
    {MAGIC("REDIS00??\xfa"), EXPORT("a Redis snapshot")},
    {MAGIC("PAR1\x15"), EXPORT("a Parquet file")},
    {MAGIC("ARROW1\0\0"), EXPORT("an Arrow file")},
    {MAGIC("Obj\x01??avro."), EXPORT("an Avro file")},
    {MAGIC("\x93NUMPY"), EXPORT("a NumPy array")},
    {MAGIC("\x80\x04\x95"), EXPORT("a Python pickle")},
    {MAGIC("\x80\x05\x95"), EXPORT("a Python pickle")},
    {MAGIC("SEENROOT\0"), .refusal = "a filter; to add its items to another, use 'seen merge'"},
    {MAGIC("%PDF-?.?"), NOT_TEXT("a PDF document")},
    {MAGIC("\x89PNG"), NOT_TEXT("a PNG image")},
    {MAGIC("\xff\xd8\xff"), NOT_TEXT("a JPEG image")},
    {MAGIC("\177ELF"), NOT_TEXT("a program")},

    {MAGIC("?\0?\0?\0?\0"), UNMARKED("UTF-16LE")},
    {MAGIC("\0?\0?\0?\0?"), UNMARKED("UTF-16BE")},
    {MAGIC("?\0\0\0?\0\0\0"), UNMARKED("UTF-32LE")},
    {MAGIC("\0\0\0?\0\0\0?"), UNMARKED("UTF-32BE")},
};

/* These three formats have no magic at their start. */
static const signature tar = {PACKED("tar", "tar -xOf")};
static const signature zlib = {.codec = &zlib_codec};
static const signature brotli = {PACKED("Brotli", "brotli -dc")};

/* Whether `start` matches the format's magic as far as both go. */
static bool matches_so_far(const signature *format, const char *start, size_t size, char line_end) {
    if (line_end == '\0' && format->encoding != NULL) {
        return false;
    }
    for (size_t i = 0; i < MIN(size, format->size); i++) {
        char wanted = format->magic[i];
        bool matches = wanted == '?' ? start[i] != '\0' : start[i] == wanted;
        if (!matches && wanted != '_') {
            return false;
        }
    }
    return true;
}

static bool has_whole_line(seen_item sample, char line_end) {
    return memchr(sample.data, line_end, sample.size) != NULL || text_contains(sample, "\r");
}

static bool is_tar(seen_item sample) {
    const char *magic = (const char *)sample.data + MIN(sample.size, TAR_MAGIC_OFFSET);
    return sample.size == SIGNATURE_SAMPLE && !has_whole_line(sample, '\n') &&
           (memcmp(magic, "ustar\00000", 8) == 0 || memcmp(magic, "ustar  ", 8) == 0);
}

typedef enum zlib_verdict {
    IS_ZLIB,
    IS_NOT_ZLIB,
    MAY_BE_ZLIB /* Only more bytes can tell. */
} zlib_verdict;

/* A zlib header has only two bytes, which may be the text "x^". So a file counts as zlib only if
 * the sample unpacks to its end, or unpacks without an error and is not UTF-8. */
static zlib_verdict try_zlib(seen_item sample) {
    codec_state state;
    memset(&state, 0, sizeof state);
    if (!text_starts_with(sample, "x") || !zlib_start(&state)) {
        return IS_NOT_ZLIB;
    }
    char discarded[4096];
    codec_buffers buffers = {.in = (char *)sample.data, .in_size = sample.size};
    codec_result result;
    do {
        buffers.out = discarded;
        buffers.out_size = sizeof discarded;
        result = zlib_step(&state, &buffers);
    } while (result == CODEC_OUTPUT_FULL);
    zlib_end(&state);
    if (result == CODEC_NEEDS_INPUT && !is_utf8(sample)) {
        return sample.size == SIGNATURE_SAMPLE ? IS_ZLIB : MAY_BE_ZLIB;
    }
    return result == CODEC_MEMBER_ENDED ? IS_ZLIB : IS_NOT_ZLIB;
}

const signature *signature_of(const char *start, size_t size, char line_end) {
    for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++) {
        if (size >= signatures[i].size && matches_so_far(&signatures[i], start, size, line_end)) {
            return &signatures[i];
        }
    }
    seen_item sample = {start, MIN(size, SIGNATURE_SAMPLE)};
    if (is_tar(sample)) {
        return &tar;
    }
    return try_zlib(sample) == IS_ZLIB ? &zlib : NULL;
}

const signature *signature_of_file(const char *path, const char *start, size_t size,
                                   char line_end) {
    const signature *format = signature_of(start, size, line_end);
    bool is_brotli = format == NULL && text_ends_with((seen_item){path, strlen(path)}, ".br") &&
                     !is_utf8((seen_item){start, size});
    return is_brotli ? &brotli : format;
}

bool signature_needs_more(const char *start, size_t size, char line_end) {
    seen_item sample = {start, MIN(size, SIGNATURE_SAMPLE)};
    zlib_verdict verdict = try_zlib(sample);
    if (verdict != IS_NOT_ZLIB) {
        return verdict == MAY_BE_ZLIB;
    }
    /* A NUL shows that this is no line of plain text: it may be UTF-16, or a binary header. */
    bool has_line = has_whole_line(sample, line_end);
    if (has_line && (line_end == '\0' || memchr(start, '\0', size) == NULL)) {
        return false;
    }
    for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++) {
        if (matches_so_far(&signatures[i], start, size, line_end)) {
            return size < signatures[i].size;
        }
    }
    return !has_line && size < SIGNATURE_SAMPLE; /* It may still be tar. */
}

bool signature_refuses(const signature *format, const char *file) {
    if (format == NULL || format->refusal == NULL) {
        return false;
    }
    say("cannot read %s: it is %s", redacted(file).text, format->refusal);
    return true;
}

/* ---- Unpacking ---- */

/* Starts the codec on a new member, or leaves `state` NULL and records the lack of memory. */
static void start_member(unpacker *self) {
    self->state = calloc(1, sizeof *self->state);
    if (self->state == NULL || !self->codec->start(self->state)) {
        free(self->state);
        self->state = NULL;
        self->result = CODEC_OUT_OF_MEMORY;
    }
}

void unpacker_free(unpacker *self) {
    if (self->state != NULL) {
        self->codec->end(self->state);
        free(self->state);
        self->state = NULL;
    }
}

bool unpacker_has_more(const unpacker *self) {
    return self->buffers.in_size > 0 ||
           (self->result != CODEC_NEEDS_INPUT && self->result != CODEC_MEMBER_ENDED);
}

ssize_t unpacker_read(unpacker *self, const char *file, char *bytes, size_t room) {
    if (self->result == CODEC_DAMAGED) {
        say("cannot read all of %s: its %s data is damaged", redacted(file).text,
            self->codec->name);
        return -1;
    }
    if (self->result == CODEC_OUT_OF_MEMORY) {
        say("cannot read all of %s: it needs too much memory to unpack; use: %s FILE | seen ...",
            redacted(file).text, self->codec->command);
        return -1;
    }
    codec_buffers *buffers = &self->buffers;
    if (self->state == NULL) {
        for (; buffers->in_size > 0 && *buffers->in == '\0'; buffers->in_size--) {
            buffers->in++; /* Tapes and xz put NULs between members. */
        }
        /* A file that starts with a skippable frame was taken for zstd, but lz4 may follow. */
        if (signature_refuses(signature_of(buffers->in, buffers->in_size, '\0'), file)) {
            return -1;
        }
        if (buffers->in_size > 0) {
            start_member(self);
        }
        return 0;
    }
    buffers->out = bytes;
    buffers->out_size = room;
    self->result = self->codec->step(self->state, buffers);
    if (self->result == CODEC_MEMBER_ENDED) {
        unpacker_free(self);
    }
    return (ssize_t)(room - buffers->out_size);
}

bool unpacker_finish(const unpacker *self, const char *file) {
    if (self->state != NULL) {
        say("cannot read all of %s: its %s data ends early, so it is cut short",
            redacted(file).text, self->codec->name);
    }
    return self->state == NULL;
}

const char *unpacker_command(const unpacker *self) {
    return self->codec->command;
}
