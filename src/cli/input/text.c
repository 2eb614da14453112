/* Small operations on text that is not NUL-terminated. UTF-8 is decoded here because the C
 * library's decoder needs a locale that may be missing, and accepts numbers past U+10FFFF. */
#include "input/text.h"

#include <ctype.h>

size_t whole_lines_size(const char *text, size_t size, char line_end) {
    const char *last = memrchr(text, line_end, size);
    return last != NULL ? (size_t)(last + 1 - text) : 0;
}

size_t count_bytes(const char *text, size_t size, char wanted) {
    const char *end = text + size;
    size_t count = 0;
    for (; (text = memchr(text, wanted, (size_t)(end - text))) != NULL; text++) {
        count++;
    }
    return count;
}

/* ---- Trimming ---- */

#define BLANKS " ", "\t", "\r", "\u00a0", "\u200b", "\u3000", "\ufeff"
#define QUOTES "\"", "'", "`", "\u2018", "\u2019", "\u201c", "\u201d"

/* Returns the size of the string in `unwanted` that `text` starts with, or ends with, or else 0.
 * No such string has a letter or a digit, which gives most text a quick answer. */
static size_t size_to_trim(seen_item text, const char *const *unwanted, bool at_end) {
    const unsigned char *bytes = text.data;
    if (text.size == 0 || isalnum(bytes[at_end ? text.size - 1 : 0])) {
        return 0;
    }
    for (; *unwanted != NULL; unwanted++) {
        if (at_end ? text_ends_with(text, *unwanted) : text_starts_with(text, *unwanted)) {
            return strlen(*unwanted);
        }
    }
    return 0;
}

static seen_item trim(seen_item text, const char *const *unwanted) {
    size_t size;
    while ((size = size_to_trim(text, unwanted, false)) > 0) {
        text = text_after(text, size);
    }
    while ((size = size_to_trim(text, unwanted, true)) > 0) {
        text.size -= size;
    }
    return text;
}

seen_item without_blanks(seen_item text) {
    static const char *const unwanted[] = {BLANKS, NULL};
    return trim(text, unwanted);
}

seen_item without_blanks_and_quotes(seen_item text) {
    static const char *const unwanted[] = {BLANKS, QUOTES, ",", ";", NULL};
    return trim(text, unwanted);
}

seen_item without_spaces(seen_item text) {
    while (text_starts_with(text, " ")) {
        text = text_after(text, 1);
    }
    while (text_ends_with(text, " ")) {
        text.size--;
    }
    return text;
}

/* ---- UTF-8 ---- */

/* Returns how many bytes follow the first byte in the shortest encoding of a character. */
static int tail_size(int32_t code) {
    if (code < 0x800) {
        return code < 0x80 ? 0 : 1;
    }
    return code < 0x10000 ? 2 : 3;
}

int32_t utf8_next(const char **at, const char *end) {
    const unsigned char *bytes = (const unsigned char *)(*at)++;
    if (bytes[0] < 0x80) {
        return bytes[0];
    }
    int tail = bytes[0] < 0xe0 ? 1 : 2;
    if (bytes[0] >= 0xf0) {
        tail = 3;
    }
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || end - *at < tail) {
        return NOT_A_CHARACTER;
    }
    int32_t code = bytes[0] & (0x3f >> tail);
    for (int i = 1; i <= tail; i++) {
        if ((bytes[i] & 0xc0) != 0x80) {
            return NOT_A_CHARACTER;
        }
        code = code << 6 | (bytes[i] & 0x3f);
    }
    if (tail != tail_size(code) || is_surrogate(code) || code > 0x10ffff) {
        return NOT_A_CHARACTER;
    }
    *at += tail;
    return code;
}

bool is_utf8(seen_item text) {
    const char *at = text.data;
    const char *end = at + text.size;
    while (at < end) {
        if (utf8_next(&at, end) == NOT_A_CHARACTER) {
            return false;
        }
    }
    return true;
}

char *utf8_put(char *out, int32_t code) {
    static const unsigned char first_bits[] = {0x00, 0xc0, 0xe0, 0xf0};
    int tail = tail_size(code);
    *out++ = (char)(first_bits[tail] | code >> (6 * tail));
    while (tail-- > 0) {
        *out++ = (char)(0x80 | (code >> (6 * tail) & 0x3f));
    }
    return out;
}
