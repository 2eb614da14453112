/* Pieces of an address's text. */
#ifndef SEEN_ADDRESS_SPAN_H
#define SEEN_ADDRESS_SPAN_H

#include <stdbool.h>

#include "seen.h"

/* `at` is NULL for a piece that is absent, which differs from an empty one. */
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

/* Whether it is one or more ASCII letters, digits and characters of `others`. */
bool sn_span_is_word(sn_span span, const char *others);

/* Reads decimal digits, with no sign or spaces, up to a value of `max`. */
bool sn_span_number(sn_span span, uint32_t max, uint32_t *number);

/* Percent-decodes into a new string. Errors speak of `what`, and never quote the text. */
seen_status sn_span_decode(sn_span span, const char *what, char **decoded);

/* The same for text that messages may show, so it refuses what looks like a stray password. */
seen_status sn_span_decode_public(sn_span span, const char *what, char **decoded);

#endif
