#include "input/keys/trim.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

static const char *const wrappings[] = {" ",      "\t",     "\r", "\u00a0", "\u200b", "\u3000",
                                        "\ufeff", "\"",     "'",  "`",      "\u2018", "\u2019",
                                        "\u201c", "\u201d", ",",  ";"};

enum {
    BLANKS = 7, /* which come first */
    WRAPPINGS = sizeof wrappings / sizeof *wrappings
};

/* The size of the one that `text` starts or ends with, or 0. */
static size_t wrapping_size(const char *text, size_t size, size_t kinds, bool at_end) {
    if (size == 0 || isalnum((unsigned char)text[at_end ? size - 1 : 0])) {
        return 0;
    }
    for (size_t i = 0; i < kinds; i++) {
        size_t length = strlen(wrappings[i]);
        if (length <= size &&
            memcmp(at_end ? text + size - length : text, wrappings[i], length) == 0) {
            return length;
        }
    }
    return 0;
}

static seen_item trim(seen_item text, size_t kinds) {
    const char *start = text.data;
    size_t size = text.size;
    for (size_t step; (step = wrapping_size(start, size, kinds, false)) > 0; size -= step) {
        start += step;
    }
    for (size_t step; (step = wrapping_size(start, size, kinds, true)) > 0;) {
        size -= step;
    }
    return (seen_item){start, size};
}

seen_item without_blanks(seen_item text) {
    return trim(text, BLANKS);
}

seen_item without_wrapping(seen_item text) {
    return trim(text, WRAPPINGS);
}
