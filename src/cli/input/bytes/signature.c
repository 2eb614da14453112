#include "input/bytes/signature.h"

#include <string.h>
#include <sys/param.h>

#include "base/message.h"
#include "input/utf8.h"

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

/* The first that matches counts. Each is long enough that no line of text starts with it. */
static const signature signatures[] = {
    {MAGIC(UTF8_BOM), .encoding = "UTF-8"},
    {MAGIC("\xff\xfe\0\0"), .encoding = "UTF-32LE"},
    {MAGIC("\0\0\xfe\xff"), .encoding = "UTF-32BE"},
    {MAGIC("\xff\xfe"), .encoding = "UTF-16LE"},
    {MAGIC("\xfe\xff"), .encoding = "UTF-16BE"},

    {MAGIC("\x1f\x8b\x08"), .format = &gzip_codec},
    {MAGIC("BZh?1AY&SY"), .format = &bzip2_codec},
    {MAGIC("BZh?\x17rE8P\x90"), .format = &bzip2_codec}, /* of an empty file */
    {MAGIC("\xfd\x37zXZ"), .format = &xz_codec},
    {MAGIC("\x28\xb5\x2f\xfd"), .format = &zstd_codec},
    {MAGIC("?*M\x18"), .format = &zstd_codec}, /* a skippable frame, which lz4 has too */
    /* .lzma has no magic. Its header has the coder's settings, the dictionary's size, and the
     * unpacked size or all ones. The data then starts with a zero. */
    {MAGIC("_\0___\xff\xff\xff\xff\xff\xff\xff\xff\0"), .format = &lzma_codec},
    {MAGIC("]\0________\0\0\0\0"), .format = &lzma_codec},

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

/* These three are told by more than their first bytes. */
static const signature tar = {PACKED("tar", "tar -xOf")};
static const signature zlib = {.format = &zlib_codec};
static const signature brotli = {PACKED("Brotli", "brotli -dc")};

static bool agrees_so_far(const signature *known, const char *start, size_t size, char line_end) {
    if (line_end == '\0' && known->encoding != NULL) {
        return false;
    }
    for (size_t i = 0; i < MIN(size, known->size); i++) {
        char wanted = known->magic[i];
        if (wanted != '_' && (wanted == '?' ? start[i] == '\0' : start[i] != wanted)) {
            return false;
        }
    }
    return true;
}

static bool has_whole_line(seen_item sample, char line_end) {
    return memchr(sample.data, line_end, sample.size) != NULL ||
           memchr(sample.data, '\r', sample.size) != NULL;
}

/* A zlib header has only two bytes, which may be "x^", so the sample is unpacked as a trial.
 * Returns CODEC_END for zlib, and CODEC_MORE if only more bytes can tell. */
static codec_result try_zlib(seen_item sample) {
    if (sample.size == 0 || *(const char *)sample.data != 'x') {
        return CODEC_DAMAGED;
    }
    codec_result result = codec_try(&zlib_codec, sample);
    if (result == CODEC_MORE && is_utf8(sample)) {
        return CODEC_DAMAGED;
    }
    return result == CODEC_MORE && sample.size == SIGNATURE_SAMPLE ? CODEC_END : result;
}

static bool is_tar(seen_item sample) {
    const char *magic = (const char *)sample.data + MIN(sample.size, TAR_MAGIC_OFFSET);
    return sample.size == SIGNATURE_SAMPLE && !has_whole_line(sample, '\n') &&
           (memcmp(magic, "ustar\00000", 8) == 0 || memcmp(magic, "ustar  ", 8) == 0);
}

const signature *signature_of(const char *start, size_t size, char line_end) {
    for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++) {
        if (size >= signatures[i].size && agrees_so_far(&signatures[i], start, size, line_end)) {
            return &signatures[i];
        }
    }
    seen_item sample = {start, MIN(size, SIGNATURE_SAMPLE)};
    if (is_tar(sample)) {
        return &tar;
    }
    return try_zlib(sample) == CODEC_END ? &zlib : NULL;
}

const signature *signature_of_file(const char *path, const char *start, size_t size,
                                   char line_end) {
    const signature *found = signature_of(start, size, line_end);
    const char *extension = strrchr(path, '.');
    bool is_brotli = found == NULL && extension != NULL && strcmp(extension, ".br") == 0 &&
                     !is_utf8((seen_item){start, size});
    return is_brotli ? &brotli : found;
}

bool signature_is_open(const char *start, size_t size, char line_end) {
    seen_item sample = {start, MIN(size, SIGNATURE_SAMPLE)};
    codec_result trial = try_zlib(sample);
    if (trial == CODEC_MORE || trial == CODEC_END) {
        return trial == CODEC_MORE;
    }
    bool has_line = has_whole_line(sample, line_end);
    if (has_line && (line_end == '\0' || memchr(start, '\0', size) == NULL)) {
        return false;
    }
    for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++) {
        if (agrees_so_far(&signatures[i], start, size, line_end)) {
            return size < signatures[i].size;
        }
    }
    return !has_line && size < SIGNATURE_SAMPLE;
}

bool signature_refuses(const signature *found, const char *file) {
    if (found == NULL || found->refusal == NULL) {
        return false;
    }
    say("cannot read %s: it is %s", shown(file).text, found->refusal);
    return true;
}

size_t size_of_mark(const char *text, size_t size) {
    size_t mark = strlen(UTF8_BOM);
    return size >= mark && memcmp(text, UTF8_BOM, mark) == 0 ? mark : 0;
}
