/* Strict UTF-8. The C library's decoder needs a locale that may be missing, and glibc's accepts
 * numbers past U+10FFFF. */
#ifndef SEEN_CLI_INPUT_UTF8_H
#define SEEN_CLI_INPUT_UTF8_H

#include <stdbool.h>

#include "seen.h"

enum {
    NOT_A_CHARACTER = -1
};

static inline bool is_surrogate(int32_t code) {
    return code >= 0xd800 && code <= 0xdfff;
}

/* Returns the character at `*at`, which is before `end`, and steps past it. For an overlong form, a
 * surrogate or any other invalid sequence, it returns NOT_A_CHARACTER and steps past one byte. */
int32_t utf8_next(const char **at, const char *end);

bool is_utf8(seen_item text);

/* Writes a character in up to four bytes, and returns where the next one goes. */
char *utf8_put(char *out, int32_t code);

#endif
