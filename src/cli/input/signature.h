/* What the first bytes of a file say about the rest. */
#ifndef SEEN_CLI_INPUT_SIGNATURE_H
#define SEEN_CLI_INPUT_SIGNATURE_H

#include <stdbool.h>
#include <stddef.h>

#define UTF8_BOM "\xef\xbb\xbf"

enum {
    SIGNATURE_SAMPLE = 32 /* bytes that are enough to tell */
};

typedef struct signature {
    const char *magic; /* '?' stands for any byte but a line end */
    size_t size;
    const char *encoding; /* for a byte-order mark */
    const char *refusal;  /* otherwise: what the file is, and what to do */
} signature;

/* NULL for plain text. Lines that end with NUL have no byte-order mark. */
const signature *signature_of(const char *start, size_t size, char line_end);

/* Whether more bytes could change that answer. Never true once a line is whole. */
bool signature_is_open(const char *start, size_t size, char line_end);

/* Says why, if the file cannot be read as lines. `found` may be NULL. */
bool signature_refuses(const signature *found, const char *file);

#endif
