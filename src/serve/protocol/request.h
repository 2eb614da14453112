/* Parses requests where they lie: arrays of bulk strings, and inline commands. No I/O. */
#ifndef SEEN_SERVE_PROTOCOL_REQUEST_H
#define SEEN_SERVE_PROTOCOL_REQUEST_H

#include "protocol/buffer.h"
#include "seen.h"

enum {
    MAX_WORDS = 1 << 20,
    MAX_INLINE = 64 << 10
};

typedef enum parse_result {
    PARSE_WHOLE,
    PARSE_PARTIAL,
    PARSE_BAD
} parse_result;

typedef struct request {
    const seen_item *words; /* they point into the input */
    size_t count;           /* 0 for an empty request, which has no reply */
    size_t size;            /* in the input */
    const char *problem;    /* after PARSE_BAD, which is final */

    buffer storage;
    size_t checked;    /* how far a partial request is known to be sound */
    size_t words_left; /* beyond that */
} request;

/* Reads the request, of at most `limit` bytes, at the start of `input`. After PARSE_PARTIAL, pass
 * the same bytes and more; they may have moved. A whole inline command is unquoted in place. */
parse_result request_parse(request *self, char *input, size_t size, size_t limit);

/* Whether `word` is `name`, in any case. */
bool word_is(seen_item word, const char *name);
bool word_equals(seen_item a, seen_item b);
bool word_to_integer(seen_item word, int64_t *number);
bool word_to_real(seen_item word, double *number);

/* Arguments for "%.*s" that quote the start of a word. */
#define WORD_QUOTED(word) (int)((word).size < 128 ? (word).size : 128), (const char *)(word).data

#endif
