#include "input/lines.h"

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
