/* Writes one JSON value to standard output, on one line. In every function, `key` is the name of
 * the member to write, or NULL for an element of an array and for the outermost value. */
#ifndef SEEN_CLI_BASE_JSON_H
#define SEEN_CLI_BASE_JSON_H

#include <stdbool.h>
#include <stdint.h>

#include "seen.h"

/* The state of the writer, which starts zeroed. */
typedef struct json {
    unsigned depth;
    bool needs_comma;
} json;

/* These begin and end an object or an array, as `bracket` says. Closing the outermost value also
 * ends the line. */
void json_open(json *out, const char *key, char bracket);
void json_close(json *out, char bracket);

/* Writes any bytes as a string, with an escape for each character that is not printable. A byte
 * that is not UTF-8 becomes U+FFFD, and the result is then false. */
bool json_text(json *out, const char *key, seen_item value);

void json_hex(json *out, const char *key, seen_item value);      /* a string of two digits a byte */
void json_string(json *out, const char *key, const char *value); /* as printable() gives it */
void json_bool(json *out, const char *key, bool value);
void json_integer(json *out, const char *key, uint64_t value);
void json_integer_or_null(json *out, const char *key, uint64_t value); /* writes 0 as null */
void json_real(json *out, const char *key, double value);              /* writes NaN as null */

#endif
