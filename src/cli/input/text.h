/* Small operations on text that is not NUL-terminated: measuring lines, searching, trimming, and
 * reading and writing UTF-8. */
#ifndef SEEN_CLI_INPUT_TEXT_H
#define SEEN_CLI_INPUT_TEXT_H

#include <stdbool.h>
#include <string.h>

#include "seen.h"

/* ---- Lines ---- */

enum {
    MAX_LINE_SIZE = 16 << 20
};

/* Returns a line without its last byte, or without its last two if they are CRLF. */
static inline seen_item without_line_end(const char *line, size_t size) {
    bool is_crlf = size > 1 && line[size - 1] == '\n' && line[size - 2] == '\r';
    return (seen_item){line, is_crlf ? size - 2 : size - 1};
}

/* Returns the size of the first line, with its line end. `lines` must hold a line end. */
static inline size_t first_line_size(seen_item lines, char line_end) {
    const char *text = lines.data;
    return (size_t)((const char *)memchr(text, line_end, lines.size) + 1 - text);
}

/* Returns the size of `text` up to and including its last line end, or 0 if it has none. */
size_t whole_lines_size(const char *text, size_t size, char line_end);

/* ---- Searching and trimming ---- */

size_t count_bytes(const char *text, size_t size, char wanted);

/* Returns what follows the first `size` bytes of `text`. */
static inline seen_item text_after(seen_item text, size_t size) {
    return (seen_item){(const char *)text.data + size, text.size - size};
}

static inline bool text_starts_with(seen_item text, const char *start) {
    return text.size >= strlen(start) && memcmp(text.data, start, strlen(start)) == 0;
}

static inline bool text_ends_with(seen_item text, const char *end) {
    return text.size >= strlen(end) &&
           text_starts_with(text_after(text, text.size - strlen(end)), end);
}

static inline bool text_contains(seen_item text, const char *part) {
    return memmem(text.data, text.size, part, strlen(part)) != NULL;
}

/* Trims ASCII spaces from both ends. */
seen_item without_spaces(seen_item text);

/* Trims spaces, tabs, CRs, and Unicode's no-break, zero-width and wide spaces from both ends. */
seen_item without_blanks(seen_item text);

/* Trims those blanks, quotes of any kind, commas and semicolons from both ends. */
seen_item without_blanks_and_quotes(seen_item text);

/* ---- UTF-8 ---- */

#define UTF8_BOM "\xef\xbb\xbf"

enum {
    NOT_A_CHARACTER = -1
};

/* Drops a leading byte-order mark. Files that were joined with cat have one at each seam. */
static inline seen_item without_bom(seen_item text) {
    return text_starts_with(text, UTF8_BOM) ? text_after(text, strlen(UTF8_BOM)) : text;
}

static inline bool is_surrogate(int32_t code) {
    return code >= 0xd800 && code <= 0xdfff;
}

/* Returns the character at `*at`, which is before `end`, and steps past it. For an overlong form, a
 * surrogate or any other invalid sequence, it returns NOT_A_CHARACTER and steps past one byte. */
int32_t utf8_next(const char **at, const char *end);

bool is_utf8(seen_item text);

/* Writes a character in up to four bytes, and returns the address after them. */
char *utf8_put(char *out, int32_t code);

#endif
