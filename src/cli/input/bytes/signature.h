/* What the first bytes of a file say about the rest. */
#ifndef SEEN_CLI_INPUT_BYTES_SIGNATURE_H
#define SEEN_CLI_INPUT_BYTES_SIGNATURE_H

#include <stdbool.h>
#include <stddef.h>

#include "input/bytes/codec.h"

#define UTF8_BOM "\xef\xbb\xbf"

enum {
    SIGNATURE_SAMPLE = 265 /* bytes that are enough to tell */
};

/* A file is refused if there is a `refusal`. Otherwise it has an `encoding` or a `format`. */
typedef struct signature {
    const char *magic; /* '_' stands for any byte, and '?' for any but NUL */
    size_t size;
    const char *encoding;
    const codec *format;
    const char *refusal; /* what the file is, and what to do */
} signature;

/* NULL for plain text. Items that end with NUL have no encoding. */
const signature *signature_of(const char *start, size_t size, char line_end);

/* The same for a named file. Brotli has no magic, so only a name that ends in ".br" shows it. */
const signature *signature_of_file(const char *path, const char *start, size_t size, char line_end);

/* Whether more bytes could change that answer. Never true once a line of text is whole. */
bool signature_is_open(const char *start, size_t size, char line_end);

/* Says why, if the file cannot be read as lines. `found` may be NULL. */
bool signature_refuses(const signature *found, const char *file);

/* The size of the UTF-8 mark that `text` starts with, or 0. Files joined with cat repeat it. */
size_t size_of_mark(const char *text, size_t size);

#endif
