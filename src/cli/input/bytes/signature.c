#include "input/bytes/signature.h"

#include <string.h>
#include <sys/param.h>

#include "base/message.h"

#define MAGIC(bytes) bytes, sizeof(bytes) - 1
#define PACKED(format, tool) .refusal = "packed with " format "; use: " tool " FILE | seen ..."
#define UNMARKED(name)                                                                             \
    .refusal = name " with no byte-order mark; use: iconv -f " name " -t UTF-8 FILE | seen ..."

/* The first that matches counts. */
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
    {MAGIC("P*M\x18"), .format = &zstd_codec}, /* as pzstd starts */
    {MAGIC("\x04\x22\x4d\x18"), PACKED("lz4", "lz4cat")},
    {MAGIC("7z\xbc\xaf\x27\x1c"), PACKED("7-Zip", "7z x -so")},
    {MAGIC("PK\x03\x04"), PACKED("zip (if it is a spreadsheet, save it as CSV)", "unzip -p")},
    {MAGIC("\xd0\xcf\x11\xe0\xa1\xb1"), .refusal = "an Office document; save it as CSV"},
    {MAGIC("?\0?\0?\0?\0"), UNMARKED("UTF-16LE")},
    {MAGIC("\0?\0?\0?\0?"), UNMARKED("UTF-16BE")},
};

/* Its magic ends the sample, after a header that has no line end. */
static const signature tar = {MAGIC("ustar"), PACKED("tar", "tar -xOf")};

static bool starts_with_line(const char *start, size_t size, char line_end) {
    size = MIN(size, SIGNATURE_SAMPLE);
    return memchr(start, line_end, size) != NULL || memchr(start, '\r', size) != NULL;
}

static bool agrees_so_far(const signature *known, const char *start, size_t size, char line_end) {
    if (line_end == '\0' && known->encoding != NULL) {
        return false;
    }
    for (size_t i = 0; i < MIN(size, known->size); i++) {
        if ((line_end == '\0' && start[i] == '\0') ||
            (known->magic[i] == '?' ? start[i] == '\0' : known->magic[i] != start[i])) {
            return false;
        }
    }
    return true;
}

const signature *signature_of(const char *start, size_t size, char line_end) {
    for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++) {
        if (size >= signatures[i].size && agrees_so_far(&signatures[i], start, size, line_end)) {
            return &signatures[i];
        }
    }
    bool is_tar = size >= SIGNATURE_SAMPLE && !starts_with_line(start, size, line_end) &&
                  memcmp(start + SIGNATURE_SAMPLE - tar.size, tar.magic, tar.size) == 0;
    return is_tar ? &tar : NULL;
}

bool signature_is_open(const char *start, size_t size, char line_end) {
    bool has_line = starts_with_line(start, size, line_end);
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
