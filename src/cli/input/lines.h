/* Measures of text that is made of lines. */
#ifndef SEEN_CLI_INPUT_LINES_H
#define SEEN_CLI_INPUT_LINES_H

#include <stdbool.h>
#include <string.h>

#include "seen.h"

enum {
    MAX_LINE_SIZE = 16 << 20
};

/* A line's end may be CRLF. */
static inline seen_item without_line_end(const char *line, size_t size) {
    bool crlf = size > 1 && line[size - 1] == '\n' && line[size - 2] == '\r';
    return (seen_item){line, size - 1 - crlf};
}

/* With its line end, which `lines` must hold. */
static inline size_t first_line_size(seen_item lines, char line_end) {
    const char *text = lines.data;
    return (size_t)((const char *)memchr(text, line_end, lines.size) + 1 - text);
}

/* The size of the whole lines that `text` starts with. */
size_t whole_lines_size(const char *text, size_t size, char line_end);

size_t count_bytes(const char *text, size_t size, char wanted);

#endif
