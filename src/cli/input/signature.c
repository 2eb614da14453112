#include "input/signature.h"

#include <string.h>
#include <sys/param.h>

#include "base/message.h"

#define MAGIC(bytes) bytes, sizeof(bytes) - 1
#define PACKED(format, tool) NULL, "compressed with " format "; use: " tool " FILE | seen ..."
#define UNMARKED(encoding)                                                                         \
    NULL, encoding " with no byte-order mark; use: iconv -f " encoding " -t UTF-8 FILE | seen ..."

/* The first that matches counts. */
static const signature signatures[] = {
    {MAGIC(UTF8_BOM), "UTF-8", NULL},
    {MAGIC("\xff\xfe\0\0"), "UTF-32LE", NULL},
    {MAGIC("\0\0\xfe\xff"), "UTF-32BE", NULL},
    {MAGIC("\xff\xfe"), "UTF-16LE", NULL},
    {MAGIC("\xfe\xff"), "UTF-16BE", NULL},
    {MAGIC("\x1f\x8b\x08"), PACKED("gzip", "zcat")},
    {MAGIC("BZh?1AY&SY"), PACKED("bzip2", "bzcat")},
    {MAGIC("\xfd\x37zXZ"), PACKED("xz", "xzcat")},
    {MAGIC("\x28\xb5\x2f\xfd"), PACKED("zstd", "zstdcat")},
    {MAGIC("\x04\x22\x4d\x18"), PACKED("lz4", "lz4cat")},
    {MAGIC("7z\xbc\xaf\x27\x1c"), PACKED("7-Zip", "7z x -so")},
    {MAGIC("PK\x03\x04"), PACKED("zip (if it is a spreadsheet, save it as CSV)", "unzip -p")},
    {MAGIC("\xd0\xcf\x11\xe0\xa1\xb1"), NULL, "an Office document; save it as CSV"},
    {MAGIC("?\0?\0?\0?\0"), UNMARKED("UTF-16LE")},
    {MAGIC("\0?\0?\0?\0?"), UNMARKED("UTF-16BE")},
};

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
    return NULL;
}

bool signature_is_open(const char *start, size_t size, char line_end) {
    if (memchr(start, line_end, size) != NULL || memchr(start, '\r', size) != NULL) {
        return false; /* a whole line never waits */
    }
    for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++) {
        if (agrees_so_far(&signatures[i], start, size, line_end)) {
            return size < signatures[i].size;
        }
    }
    return false;
}

bool signature_refuses(const signature *found, const char *file) {
    if (found == NULL || found->refusal == NULL) {
        return false;
    }
    say("cannot read %s: it is %s", shown(file).text, found->refusal);
    return true;
}
