/* What the first bytes of a file say about the rest. */
#ifndef SEEN_CLI_INPUT_BYTES_SIGNATURE_H
#define SEEN_CLI_INPUT_BYTES_SIGNATURE_H

#include <stdbool.h>
#include <stddef.h>

#include "input/bytes/codec.h"

#define UTF8_BOM "\xef\xbb\xbf"

enum {
    SIGNATURE_SAMPLE = 262 /* bytes that are enough to tell */
};

/* It has one of `encoding`, `format` and `refusal`. */
typedef struct signature {
    const char *magic; /* '?' stands for any byte but NUL */
    size_t size;
    const char *encoding; /* for a byte-order mark */
    const codec *format;
    const char *refusal; /* what the file is, and what to do */
} signature;

/* NULL for plain text. Lines that end with NUL have no byte-order mark. */
const signature *signature_of(const char *start, size_t size, char line_end);

/* Whether more bytes could change that answer. Never true once a line of text is whole. */
bool signature_is_open(const char *start, size_t size, char line_end);

/* Says why, if the file cannot be read as lines. `found` may be NULL. */
bool signature_refuses(const signature *found, const char *file);

/* The size of the UTF-8 mark that `text` starts with, or 0. Files joined with cat repeat it. */
size_t size_of_mark(const char *text, size_t size);

#endif
