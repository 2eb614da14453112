/* This is the parser of clients' requests. It does no I/O, and copies no bytes.
 *
 * A request is a list of *words*: the command's name, and then its arguments. It has two forms:
 *
 *   *2\r\n$4\r\nECHO\r\n$2\r\nhi\r\n    an array of bulk strings, which client libraries send
 *   ECHO "hi"\r\n                       an inline command, which a person may type */
#ifndef SEEN_SERVE_PROTOCOL_REQUEST_H
#define SEEN_SERVE_PROTOCOL_REQUEST_H

#include "protocol/buffer.h"
#include "seen.h"

typedef enum parse_result {
    PARSE_WHOLE,   /* a whole request has been read */
    PARSE_PARTIAL, /* more input is needed */
    PARSE_BAD      /* the input breaks the protocol, and no later request can be read */
} parse_result;

/* A zeroed request is ready for parsing. */
typedef struct request {
    /* The result after PARSE_WHOLE. */
    const seen_item *words; /* they point into the input */
    size_t count;           /* of words; 0 for an empty request, which gets no reply */
    size_t size;            /* the bytes of input that the request takes up */

    const char *problem; /* the reason for PARSE_BAD */

    /* The parser's state. */
    buffer storage;    /* holds the array `words` */
    size_t checked;    /* the bytes of a partial request that are known to be valid */
    size_t words_left; /* the words of an array that come after those bytes */
} request;

/* Reads the request at the start of `input`, and refuses it if it is longer than `limit` bytes.
 * After PARSE_PARTIAL, call again with the same bytes and more; they may be at another address. An
 * inline command is unquoted in place, which changes the input. */
parse_result request_parse(request *self, char *input, size_t size, size_t limit);

/* Returns whether `word` is `name`, ignoring case. */
bool word_is(seen_item word, const char *name);

/* Returns whether the two words have exactly the same bytes. */
bool word_equals(seen_item a, seen_item b);

/* Each returns false unless the whole word is a number. */
bool word_to_integer(seen_item word, int64_t *number);
bool word_to_real(seen_item word, double *number);

/* Expands to the two arguments for "%.*s" that print at most the first 128 bytes of a word. */
#define WORD_QUOTED(word) (int)((word).size < 128 ? (word).size : 128), (const char *)(word).data

#endif
