/* A span is a piece of an address's text, as a pointer and a size. The URL parser cuts the text
 * into spans, and copies a span only when it stores the value. */
#ifndef SEEN_ADDRESS_SPAN_H
#define SEEN_ADDRESS_SPAN_H

#include <stdbool.h>

#include "seen.h"

/* A span whose `at` is NULL is absent, which differs from empty: the port is absent in "host", and
 * empty in "host:". */
typedef struct sn_span {
    const char *at;
    size_t size;
} sn_span;

/* The arguments for "%.*s". */
#define SN_SPAN_ARGS(span) (int)(span).size, (span).at != NULL ? (span).at : ""

sn_span sn_span_of(const char *text);
bool sn_span_is(sn_span span, const char *text);
bool sn_span_has(sn_span span, char c);

/* Returns what precedes the first `separator`, and leaves what follows it in `rest`. With no
 * separator, returns everything and leaves `rest` absent. */
sn_span sn_span_cut(sn_span *rest, char separator);

/* Returns whether the span is not empty, and has only ASCII letters, digits and characters of
 * `others`. */
bool sn_span_is_word(sn_span span, const char *others);

/* Reads a decimal number of at most `max`. Returns false if the span holds anything but that. */
bool sn_span_number(sn_span span, uint32_t max, uint32_t *number);

/* Percent-decodes the span into a new string, which the caller frees. An error message names the
 * part of the URL by `what`, such as "the user", and never quotes the text. */
seen_status sn_span_decode(sn_span span, const char *what, char **decoded);

/* Does what sn_span_decode does, for a part of the URL that messages may show later. It refuses
 * text that contains "password=", which means that a mistyped separator has put a
 * password there. */
seen_status sn_span_decode_public(sn_span span, const char *what, char **decoded);

#endif
