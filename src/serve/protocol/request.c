/* This file parses the two forms of a request, and reads the words in them. */
#include "protocol/request.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

enum {
    MAX_WORDS = 1 << 20,
    MAX_INLINE = 64 << 10,
    MAX_DIGITS = 12,                         /* in a length */
    SMALLEST_WORD = sizeof "$0\r\n\r\n" - 1, /* the bytes of an empty bulk string */
    MAX_NUMBER = 64                          /* the room for a number's text, with its NUL */
};

static const char too_large[] = "the request is too large";

static parse_result refuse(request *self, const char *problem) {
    self->problem = problem;
    return PARSE_BAD;
}

/* ---- Arrays of bulk strings ---- */

/* Reads the digits and the CRLF at the offset `*at`, and moves `*at` past them. */
static inline parse_result read_length(const char *input, size_t size, size_t *at,
                                       uint64_t *length) {
    size_t next = *at;
    uint64_t value = 0;
    for (; next < size && input[next] >= '0' && input[next] <= '9'; next++) {
        if (next - *at == MAX_DIGITS) {
            return PARSE_BAD;
        }
        value = value * 10 + (uint64_t)(input[next] - '0');
    }
    if (next < size && (next == *at || input[next] != '\r')) {
        return PARSE_BAD;
    }
    if (next + 2 > size) {
        return PARSE_PARTIAL;
    }
    *at = next + 2;
    *length = value;
    return input[next + 1] == '\n' ? PARSE_WHOLE : PARSE_BAD;
}

/* Reads the bulk string at the offset `*at`, and moves `*at` past it. */
static inline parse_result read_word(request *self, const char *input, size_t size, size_t limit,
                                     size_t *at, seen_item *word) {
    if (*at == size) {
        return PARSE_PARTIAL;
    }
    if (input[*at] != '$') {
        return refuse(self, "expected '$'");
    }
    size_t start = *at + 1;
    uint64_t length = 0;
    parse_result result = read_length(input, size, &start, &length);
    if (result != PARSE_WHOLE) {
        return result == PARSE_BAD ? refuse(self, "invalid bulk length") : result;
    }
    uint64_t end = start + length + 2;
    if (end > size) {
        return end > limit ? refuse(self, too_large) : PARSE_PARTIAL;
    }
    if (memcmp(input + end - 2, "\r\n", 2) != 0) {
        return refuse(self, "expected CRLF after a bulk string");
    }
    *word = (seen_item){input + start, (size_t)length};
    *at = (size_t)end;
    return PARSE_WHOLE;
}

/* Reads the array's remaining words from the offset `checked`, and records how far it came. It
 * stores the words in `words`, or only checks them if `words` is NULL. */
static parse_result read_words(request *self, const char *input, size_t size, size_t limit,
                               seen_item *words) {
    size_t at = self->checked;
    size_t left = self->words_left;
    parse_result result = PARSE_WHOLE;
    for (; left > 0; left--) {
        seen_item discarded;
        result = read_word(self, input, size, limit, &at, words != NULL ? words++ : &discarded);
        if (result != PARSE_WHOLE) {
            break;
        }
    }
    self->checked = at;
    self->words_left = left;
    return result;
}

/* Parses an array. A request that arrives whole is read once. A request that arrives in pieces is
 * checked piece by piece, and read from its start once it is whole, so the cost stays linear. */
static parse_result parse_array(request *self, const char *input, size_t size, size_t limit) {
    /* First finish checking a partial request. A fresh request has no words left to check. */
    parse_result result = read_words(self, input, size, limit, NULL);
    if (result != PARSE_WHOLE) {
        return result;
    }
    size_t at = 1;
    uint64_t count = 0;
    result = read_length(input, size, &at, &count);
    if (result == PARSE_BAD || count > MAX_WORDS) {
        return refuse(self, "invalid multibulk length");
    }
    if (result == PARSE_PARTIAL) {
        return result;
    }
    /* Room for the words is taken only if the input could hold them all, so that a header alone
     * cannot make the server allocate. */
    seen_item *words = NULL;
    if (count <= (size - at) / SMALLEST_WORD) {
        words = buffer_extend(&self->storage, (size_t)count * sizeof *words);
    }
    self->checked = at;
    self->words_left = (size_t)count;
    return read_words(self, input, size, limit, words);
}

/* ---- Inline commands ---- */

/* Reads the escape that follows a backslash, such as `n` or `x41`, and moves `*at` past it. Returns
 * the byte that the escape stands for. Any other character stands for itself. */
static char unescape(char **at, const char *end) {
    static const char letters[] = "nrtba";
    static const char meanings[] = "\n\r\t\b\a";
    char *next = *at;
    if (*next == 'x' && end - next > 2 && isxdigit((unsigned char)next[1]) &&
        isxdigit((unsigned char)next[2])) {
        *at += 3;
        return (char)strtol((char[]){next[1], next[2], '\0'}, NULL, 16);
    }
    const char *letter = memchr(letters, *next, sizeof letters - 1);
    *at += 1;
    if (letter != NULL) {
        return meanings[letter - letters];
    }
    return *next;
}

/* Reads the word at `*at`, unquotes it in place, and moves `*at` past it. Returns false if its
 * quotes are unbalanced. The rules are Redis's: a quote may open anywhere in a word, and must close
 * at the word's end. A backslash escapes anything within double quotes, but only ' within single
 * quotes. */
static bool read_inline_word(char **at, const char *end, seen_item *word) {
    char *start = *at;
    char *out = start;
    char quote = 0; /* the quote that is open, or 0 */
    bool closed = false;
    while (*at < end && (quote != 0 || !isspace((unsigned char)**at))) {
        char c = *(*at)++;
        bool escapes = c == '\\' && *at < end && (quote == '"' || (quote != 0 && **at == quote));
        if (closed) {
            return false;
        }
        if (escapes) {
            *out++ = unescape(at, end);
        } else if (quote == 0 && (c == '"' || c == '\'')) {
            quote = c;
        } else if (quote != 0 && c == quote) {
            quote = 0;
            closed = true;
        } else {
            *out++ = c;
        }
    }
    *word = (seen_item){start, (size_t)(out - start)};
    return quote == 0;
}

/* Parses one line, whose words are separated by white space. */
static parse_result parse_inline(request *self, char *input, size_t size) {
    size = MIN(size, MAX_INLINE);
    char *end = memchr(input + self->checked, '\n', size - self->checked);
    if (end == NULL) {
        self->checked = size;
        return size == MAX_INLINE ? refuse(self, "too big inline request") : PARSE_PARTIAL;
    }
    for (char *at = input; at < end;) {
        seen_item word;
        if (isspace((unsigned char)*at)) {
            at++;
        } else if (read_inline_word(&at, end, &word)) {
            buffer_append(&self->storage, &word, sizeof word);
        } else {
            return refuse(self, "unbalanced quotes in request");
        }
    }
    self->checked = (size_t)(end + 1 - input);
    return PARSE_WHOLE;
}

/* ---- Requests and their words ---- */

parse_result request_parse(request *self, char *input, size_t size, size_t limit) {
    if (self->problem != NULL) {
        return PARSE_BAD;
    }
    if (size == 0) {
        return PARSE_PARTIAL;
    }
    size = MIN(size, limit);
    self->storage.size = 0;
    parse_result result =
        input[0] == '*' ? parse_array(self, input, size, limit) : parse_inline(self, input, size);
    if (self->storage.failed) {
        return refuse(self, "out of memory");
    }
    if (result == PARSE_WHOLE) {
        self->words = self->storage.data;
        self->count = self->storage.size / sizeof *self->words;
        self->size = self->checked;
        self->checked = 0;
    }
    return result == PARSE_PARTIAL && size == limit ? refuse(self, too_large) : result;
}

bool word_is(seen_item word, const char *name) {
    return word.size == strlen(name) && strncasecmp(word.data, name, word.size) == 0;
}

bool word_equals(seen_item a, seen_item b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

/* Copies the word into a C string, and clears errno, for strtoll or strtod. Returns false if the
 * word is empty or too long, or starts with white space, which those functions would skip. */
static bool copy_number_text(seen_item word, char text[MAX_NUMBER]) {
    if (word.size == 0 || word.size >= MAX_NUMBER) {
        return false;
    }
    memcpy(text, word.data, word.size);
    text[word.size] = '\0';
    errno = 0;
    return !isspace((unsigned char)text[0]);
}

bool word_to_integer(seen_item word, int64_t *number) {
    char text[MAX_NUMBER];
    char *end = NULL;
    if (!copy_number_text(word, text)) {
        return false;
    }
    *number = strtoll(text, &end, 10);
    return errno == 0 && end == text + word.size;
}

bool word_to_real(seen_item word, double *number) {
    char text[MAX_NUMBER];
    char *end = NULL;
    if (!copy_number_text(word, text)) {
        return false;
    }
    *number = strtod(text, &end);
    return !isnan(*number) && end == text + word.size;
}
